"""The server itself, which Nomad's API calls an agent too."""

import socket

from django.http import HttpRequest, HttpResponse
from ninja import Router

from scheduler_app import __version__
from scheduler_app.api.http import Request, reply
from scheduler_app.control.rights import Right
from scheduler_app.live.health import problems

router = Router(tags=["Server"])


def server_name() -> str:
    return f"{socket.gethostname()}.global"


@router.get("/agent/health", auth=None, summary="200 once every part is up")
def health(request: HttpRequest) -> HttpResponse:
    parts = problems()
    body = {part: {"ok": not problem, "message": problem or "ok"} for part, problem in parts.items()}
    return reply(body, status=503 if any(parts.values()) else 200)


@router.get("/agent/self", summary="Describe this server")
def describe(request: Request) -> HttpResponse:
    request.auth.require(Right.READ_AGENT)
    return reply(
        {
            "config": {"Region": "global", "UI": {"Enabled": True}, "Version": {"Version": __version__}},
            "member": {"Name": server_name(), "Status": "alive", "Tags": {"build": __version__}},
            "stats": {},
        }
    )


@router.get("/status/leader", summary="The address of this server: they are all equals")
def leader(request: Request) -> HttpResponse:
    return reply(request.get_host())


@router.get("/regions", summary="List regions: there is one")
def regions(request: Request) -> HttpResponse:
    return reply(["global"])
