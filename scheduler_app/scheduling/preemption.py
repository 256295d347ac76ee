"""Who may be evicted, and when it is worth looking."""

from scheduler_app.scheduling.plan import Plan
from scheduler_app.spec.job import Job
from scheduler_app.spec.scheduler_config import SchedulerConfig

# A victim's priority is at least this far below its winner's.
PRIORITY_GAP = 10


def may_preempt(plan: Plan, job: Job, config: SchedulerConfig) -> bool:
    """Whether a plan that was made without tenants might place more with them."""
    allowed = config.preemption_config.allows(job.type) and job.priority > PRIORITY_GAP
    return allowed and any(shortfall.nodes_large_enough for shortfall in plan.unplaced.values())
