"""Finds a container engine, and talks to it through the SDK."""

import logging
import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from scheduler_app.agent.config import DockerConfig
from scheduler_app.agent.threads import on_own_thread

logger = logging.getLogger(__name__)

Client: TypeAlias = Any  # The SDK's `APIClient`.
_T = TypeVar("_T")
_PROBE_SECONDS = 10


class EngineError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status  # None if it did not answer.


@dataclass(frozen=True)
class Engine:
    socket: str
    api_version: str = "1.41"
    version: str = ""
    podman: bool = False

    def call_now(self, work: Callable[[Client], _T], timeout: float = 120) -> _T:
        import docker  # Slow to load, and many nodes have no engine.

        try:
            with closing(docker.APIClient(f"unix://{self.socket}", self.api_version, timeout)) as client:
                client.trust_env = False
                return work(client)
        except docker.errors.APIError as error:
            raise EngineError(str(error.explanation), error.status_code) from None
        except (docker.errors.DockerException, OSError) as error:
            raise EngineError(f"the engine at {self.socket} failed: {error}") from None

    async def call(self, work: Callable[[Client], _T], timeout: float = 120) -> _T:
        return await on_own_thread(lambda: self.call_now(work, timeout))


def sockets(config: DockerConfig) -> list[str]:
    """Where to look. Tasks' directories are mounted by path, so an engine on another machine is of no use."""
    if not config.enabled:
        return []
    if endpoint := config.endpoint or os.environ.get("DOCKER_HOST"):
        if not endpoint.startswith("unix://"):
            logger.warning("DOCKER_HOST is no unix:// address, so this node runs no containers.")
            return []
        return [endpoint.removeprefix("unix://")]
    own = os.environ.get("XDG_RUNTIME_DIR")
    rootless = [f"{own}/docker.sock", f"{own}/podman/podman.sock"] if own else []
    return ["/var/run/docker.sock", "/run/podman/podman.sock", *rootless]


async def find_engine(candidates: list[str]) -> Engine | None:
    for path in candidates:
        try:
            if not Path(path).is_socket():
                continue
            headers = await Engine(path).call(_ping)
        except (EngineError, OSError) as error:
            logger.debug("No containers from %s: %s", path, error)
            continue
        if "api-version" in headers:
            version = headers.get("server", "").partition("/")[2].partition(" ")[0]
            return Engine(path, headers["api-version"], version, podman="libpod-api-version" in headers)
    return None


def _ping(client: Client) -> dict[str, str]:
    """Its headers say enough, and Podman takes seconds to answer `version`."""
    reply = client.get(f"{client.base_url}/_ping", timeout=_PROBE_SECONDS)
    reply.raise_for_status()
    return {name.lower(): value for name, value in reply.headers.items()}
