"""The processes that `corral up` supervises. Each has one end of a `Link` as its standard input."""

import ctypes
import os
import signal
import socket
import sys
import threading
import traceback

from pydantic import TypeAdapter

from scheduler_app.server.link import Link
from scheduler_app.server.loading import loading
from scheduler_app.spec.config import MAX_WORKERS

_PR_SET_PDEATHSIG = 1
# The worker rows limit how many schedule at once. This is only the ceiling: threads start when they are needed.
_EVALUATION_THREADS = MAX_WORKERS


def main() -> None:
    role, parent = sys.argv[1:]
    # Both roles survive a kill at any moment, and neither may outlive its server, even while suspended.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() == int(parent):
        link = Link(socket.socket(fileno=os.dup(sys.stdin.fileno())))
        {"scheduler": run_scheduler, "agent": run_local_agent}[role](link)


def run_scheduler(link: Link) -> None:
    """Celery's workers and beat. They have a process to themselves because planning would stall the web threads."""
    os.environ["CELERY_SKIP_CHECKS"] = "1"  # They would load every view into this process.
    with loading():
        import django

        django.setup()

        from celery.beat import Scheduler, Service

        from scheduler_app import bus, tasks
        from scheduler_app.control import leases
        from scheduler_app.server import broker
        from scheduler_app.server.celery import make_app

    threading.excepthook = _exit_with_thread
    app = make_app()
    app.set_default()
    bus.connect(link.send)
    leases.take_back_all()
    queues = {tasks.EVALUATIONS_QUEUE: _EVALUATION_THREADS, tasks.SWEEPS_QUEUE: tasks.SWEEP_THREADS}
    for queue, threads in queues.items():
        # Celery keeps a worker's choice of queues on its application, so each worker needs its own.
        worker = make_app().WorkController(queues=[queue], concurrency=threads, hostname=queue, **_ALONE)
        threading.Thread(target=worker.start, name=queue, daemon=True).start()
    threading.Thread(target=Service(app, scheduler_cls=Scheduler).start, name="beat", daemon=True).start()
    bus.ring(tasks.SWEEP)
    for queue, envelope in link.messages():
        broker.put(queue, envelope)
    os._exit(0)


def run_local_agent(link: Link) -> None:
    with loading():
        from scheduler_app.agent.config import AgentConfig, AgentError
        from scheduler_app.agent.main import run_agent

    try:
        run_agent(TypeAdapter(AgentConfig).validate_python(next(link.messages())))
    except AgentError as error:
        print(f"The local node cannot run: {error}", file=sys.stderr)
        sys.exit(os.EX_CONFIG)


_ALONE = {"without_mingle": True, "without_gossip": True, "without_heartbeat": True}


def _exit_with_thread(failure: threading.ExceptHookArgs) -> None:
    """Half a scheduler would look alive and do nothing. The supervisor starts a whole one."""
    traceback.print_exception(failure.exc_value)
    os._exit(os.EX_SOFTWARE)


if __name__ == "__main__":
    main()
