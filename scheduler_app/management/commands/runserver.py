from typing import Any

from django.core.management import CommandError
from django.core.management.commands import runserver


class Command(runserver.Command):
    help = "Points to `corral up`."

    def handle(self, *args: Any, **options: Any) -> None:
        raise CommandError("Corral needs its scheduler and sockets as well as views: use `corral up`, or `make run`.")
