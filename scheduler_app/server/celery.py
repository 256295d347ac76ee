"""The Celery application. Use it only once Django is set up."""

from celery import Celery
from django.conf import settings

from scheduler_app import tasks


def make_app() -> Celery:
    app = Celery("corral", set_as_current=False)
    app.conf.update(
        broker_transport="scheduler_app.server.broker:Transport",
        broker_url="memory://localhost",
        task_routes=tasks.ROUTES,
        task_ignore_result=True,
        worker_pool="threads",
        # No limit. With one, Celery's blocking loop can sit on its own acknowledgements for two seconds.
        worker_prefetch_multiplier=0,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        beat_schedule=tasks.beat_schedule(settings.CORRAL.sweep_interval),
        CELERY_DB_REUSE_MAX=1_000,  # Or each task would open a new database connection.
    )
    return app
