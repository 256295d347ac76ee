"""`corral up`: the web server in this process, the scheduler and a local node in supervised children."""

import asyncio
import gc
import ipaddress
import signal
import socket
import ssl
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import uvicorn
import uvloop
from django.conf import settings
from pydantic import TypeAdapter

from scheduler_app import bus
from scheduler_app.agent.config import AgentConfig, AgentError
from scheduler_app.agent.dialer import raise_open_file_limit
from scheduler_app.agent.identity import claim, load_identity
from scheduler_app.control import access, scheduler_config, worker_pool
from scheduler_app.control.rights import LOCAL_ADMIN
from scheduler_app.live import health
from scheduler_app.live.fleet import fleet
from scheduler_app.live.hub import broadcaster, hub
from scheduler_app.live.threads import in_thread
from scheduler_app.models import Node
from scheduler_app.models.access import TokenType
from scheduler_app.racing import first_of
from scheduler_app.server import broker, reloading, schema, welcome
from scheduler_app.server.asgi import application
from scheduler_app.server.celery import make_app
from scheduler_app.server.home import ServerError
from scheduler_app.server.options import UpOptions
from scheduler_app.server.supervisor import Child
from scheduler_app.spec.protocol import MAX_MESSAGE_BYTES
from scheduler_app.spec.units import MINUTE

_GRACE_S = 0.5
_LOCAL_JOIN_WINDOW = 10 * MINUTE


class WebServer(uvicorn.Server):
    def __init__(self, listener: socket.socket, options: UpOptions | None = None) -> None:
        config = uvicorn.Config(
            application,
            interface="asgi3",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            backlog=4096,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=5,
            ws="websockets-sansio",
            ws_max_size=MAX_MESSAGE_BYTES,
            ws_per_message_deflate=False,
            ws_ping_timeout=None,  # A stream whose reader has paused is not read, and neither are its pongs.
            ssl_certfile=options.tls_cert if options else None,
            ssl_keyfile=options.tls_key if options else None,
        )
        try:
            config.load()
        except (OSError, ssl.SSLError) as error:
            raise ServerError(f"cannot use the TLS certificate and key: {error}") from None
        super().__init__(config)
        self._listener = listener

    async def run_until_cancelled(self) -> None:
        serving = asyncio.create_task(self.serve([self._listener]))
        try:
            await asyncio.shield(serving)
        finally:
            self.should_exit = True
            # Parked queries and followed logs never end by themselves.
            await asyncio.wait([serving], timeout=_GRACE_S)
            for connection in list(self.server_state.connections):
                connection.transport.abort()
            await serving

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `_run` has them.


def serve(options: UpOptions, listener: socket.socket) -> None:
    raise_open_file_limit()
    servers = [WebServer(listener, options)]
    if copy := schema.migrate():
        print(f"The database was migrated. It was first copied to {copy}.")
    address = _address(listener, tls=options.tls_cert is not None)
    options.home.record_addresses(address, settings.PUBLIC_URL)
    scheduler_config.seed(options.server.default_scheduler_config)
    worker_pool.apply_file(options.server)
    first_start = options.bootstrap and welcome.bootstrap(options.home)
    if not options.tls_cert and not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
        print(
            f"Warning: listening on {options.bind} without TLS, so tokens cross the network in clear.", file=sys.stderr
        )

    with ExitStack() as stack:
        if options.tls_cert and (options.agent or options.demo):
            # The certificate need not name loopback, so local nodes get a plain listener there.
            private = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            servers.append(WebServer(private))
            address = _address(private, tls=False)
        local_node = _local_node(replace(options.agent, address=address)) if options.agent else None
        # A link in a log hands the cluster to whoever reads logs, so later starts print one only to a terminal.
        with_link = first_start or (options.bootstrap and sys.stdout.isatty())
        gc.freeze()  # What is loaded by now lives for good; the collector need not visit it again.
        uvloop.run(_run(options, servers, local_node, address, with_link))

    print(welcome.farewell(options.home))


async def _run(
    options: UpOptions, servers: list[WebServer], local_node: Child | None, address: str, with_link: bool
) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    deliver = broadcaster()
    scheduler = Child("scheduler", on_message=deliver)
    broker.forward = lambda queue, envelope: scheduler.send([queue, envelope])
    make_app().set_default()
    bus.connect(deliver)

    async def greet() -> None:
        while any(health.problems().values()):
            await asyncio.sleep(0.02)
        print(await in_thread(welcome.banner, options.home, with_link=with_link), flush=True)
        if options.demo:
            from scheduler_app.server.demo import story

            await story.run(address)
        await asyncio.Future()

    # The children stop first, so that they never find the server gone.
    children = first_of(
        stop.wait(), greet(), reloading.on_sighup(options), *(child.run() for child in (scheduler, local_node) if child)
    )
    try:
        await first_of(children, hub.run(), fleet.run(), *(server.run_until_cancelled() for server in servers))
    finally:
        bus.connect(None)


def _local_node(config: AgentConfig) -> Child:
    try:
        with claim(config.data_dir):
            node_id = load_identity(config.data_dir).id
    except AgentError as error:
        raise ServerError(str(error)) from None
    if not Node.objects.filter(id=node_id).exists():
        join = access.create_token(LOCAL_ADMIN, "local node", TokenType.JOIN, lifetime=_LOCAL_JOIN_WINDOW)
        config = replace(config, token=join.secret)
    health.checks["client"] = lambda: "" if node_id in fleet.sessions else "the local node is not connected"
    return Child("agent", greeting=TypeAdapter(AgentConfig).dump_python(config, mode="json"))


def _address(listener: socket.socket, *, tls: bool) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
