"""Gets images onto the node."""

import asyncio
import re
import threading
import time
from http import HTTPStatus

from scheduler_app.agent.config import DockerConfig
from scheduler_app.agent.drivers.base import Launch, StartError
from scheduler_app.agent.drivers.docker.engine import Client, Engine, EngineError
from scheduler_app.spec.docker import ContainerConfig
from scheduler_app.spec.units import SECOND, format_duration
from scheduler_app.spec.wire import Json

_HOPELESS = re.compile("unauthorized|denied|manifest unknown|not found|invalid reference", re.IGNORECASE)


async def provide_image(engine: Engine, config: ContainerConfig, settings: DockerConfig, launch: Launch) -> None:
    """A `latest` image is looked for anew each time, but the node's copy will do if that fails."""
    present = await engine.call(lambda client: _has(client, config.image))
    tag = config.image.rpartition("/")[2].partition(":")[2]
    if present and not config.force_pull and tag not in ("", "latest"):
        return
    launch.tell("Driver", f"Downloading the image {config.image}")
    try:
        await _pull_while_wanted(engine, config, settings, launch)
    except EngineError as error:
        reason = str(error).replace(config.auth.password, "...") if config.auth.password else str(error)
        message = f"Cannot pull the image {config.image}: {reason}"
        if config.force_pull or not present:
            raise StartError(message, transient=not _HOPELESS.search(reason)) from None
        launch.tell("Driver", f"{message}. Using the node's copy")


def _has(client: Client, image: str) -> bool:
    try:
        return bool(client.inspect_image(image))
    except OSError as error:
        if getattr(error, "status_code", None) == HTTPStatus.NOT_FOUND:
            return False
        raise


async def _pull_while_wanted(engine: Engine, config: ContainerConfig, settings: DockerConfig, launch: Launch) -> None:
    abandoned, deadline = threading.Event(), time.monotonic() + config.image_pull_timeout / SECOND

    def pull(client: Client, *, anonymous: bool) -> None:
        login = {} if anonymous else _login(config, settings)
        for news in client.pull(config.image, stream=True, decode=True, auth_config=login):
            if "error" in news or abandoned.is_set():
                raise EngineError(news.get("error", ""))

    async def attempts() -> None:
        try:
            await engine.call(lambda client: pull(client, anonymous=False))
        except EngineError:
            if not config.auth_soft_fail:
                raise
            await engine.call(lambda client: pull(client, anonymous=True))

    pulling = asyncio.create_task(attempts())
    try:
        while not (await asyncio.wait([pulling], timeout=0.2))[0]:
            if not launch.wanted():
                raise StartError(f"Stopped while the image {config.image} was downloading")
            if time.monotonic() > deadline:
                raise EngineError(f"image_pull_timeout ({format_duration(config.image_pull_timeout)}) has passed")
        pulling.result()
    finally:
        abandoned.set()
        pulling.cancel()


def _login(config: ContainerConfig, settings: DockerConfig) -> Json:
    """The task's, else the one that the node's file has for the image's registry."""
    from docker import auth

    if config.auth.username:
        return {key.replace("_", ""): value for key, value in config.auth if value}
    if not settings.auth_file:
        return {}
    if not settings.auth_file.is_file():  # The SDK would fall back on other files.
        raise EngineError(f"the node's auth file {settings.auth_file} is missing")
    registry, _ = auth.resolve_repository_name(config.image)
    return auth.load_config(str(settings.auth_file)).resolve_authconfig(registry) or {}
