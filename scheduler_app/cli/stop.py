"""`corral stop`."""

from scheduler_app.cli import jobs
from scheduler_app.cli.client import Client
from scheduler_app.cli.terminal import out


def stop(client: Client, job_id: str, *, purge: bool) -> None:
    job = jobs.find_job(client, job_id, exact=True)
    client.delete(jobs.job_path(job["ID"]), purge=purge)
    tasks = "" if jobs.is_dead(job) else " Its tasks are being shut down."
    out.line(f'Job "{job["ID"]}" is {"purged" if purge else "stopped"}.{tasks}')
