"""What keeps the scheduler from working at all. Anyone who is signed in may know, as their jobs are what waits."""

from scheduler_app.control.snapshots import scheduler_config
from scheduler_app.models import Worker, WorkerPool
from scheduler_app.models.worker import Wanted
from scheduler_app.spec.job import JobType


def holdups() -> list[str]:
    pool = WorkerPool.objects.get()
    found = ["All scheduling is paused."] if scheduler_config().pause_eval_broker else []
    if not pool.size:
        return [*found, "The worker pool is empty."]
    if not Worker.objects.filter(wanted=Wanted.RUN).exists():
        found.append("Every worker is paused.")
    if left_out := [job_type for job_type in JobType if job_type not in pool.types]:
        found.append(f"No worker schedules {' or '.join(left_out)} jobs.")
    return found
