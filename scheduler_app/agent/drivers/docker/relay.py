"""Stands in for a container as the child of a shim, so that logs, signals and exits need no agent.

This file is run as a script, with `python -I -S`, and without the SDK, which would triple its size. It is given the
engine's socket, a created container, and whether that has a terminal. It starts the container, prints its output and
exits with its code. Each byte on stdin is a signal for it. Why it could not start goes to descriptor 3.
If it runs out of memory, `OOM_FILE` is made in the working directory, because Podman 4 does not always say so.
"""

# ruff: noqa: PTH123
import json
import os
import re
import select
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from io import BufferedReader

HEADER_BYTES = 8
OOM_FILE = "oom"
_ERRORS = 3
_PATIENCE = 120  # Seconds.
UNKNOWN_CODE = 255


class RefusedError(Exception):
    """The engine answered with an error."""


def request_bytes(method: str, path: str, body: bytes = b"") -> bytes:
    """With HTTP/1.0 a reply is never chunked, and lasts until the connection closes."""
    head = f"{method} {path} HTTP/1.0\r\nHost: engine\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def succeeded(status_line: bytes) -> bool:
    if not status_line:
        raise ConnectionResetError("the engine hung up")
    return status_line.partition(b" ")[2][:1] in b"123"


def frame(header: bytes) -> tuple[int, int]:
    """The descriptor and the size of the output that follows."""
    return max(1, min(2, header[0])), int.from_bytes(header[4:], "big")


def await_oom(pid: int, container_id: str) -> bool:
    """Blocks until the container's cgroup has run out of memory. Raises once that is gone."""
    with open(f"/proc/{pid}/cgroup") as file:
        groups = dict(line.rstrip("\n").split(":", 2)[1:] for line in file)
    old = "memory" in groups
    folder = f"/sys/fs/cgroup/memory{groups['memory']}" if old else f"/sys/fs/cgroup{groups['']}"
    if container_id not in folder:
        return False
    counters = os.open(f"{folder}/memory.{'oom_control' if old else 'events'}", os.O_RDONLY)
    if old:
        alarm = os.eventfd(0)
        with open(f"{folder}/cgroup.event_control", "w") as file:
            file.write(f"{alarm} {counters}")
    while not re.search(rb"oom_kill [1-9]", os.pread(counters, 1_024, 0)):
        if old:  # The alarm comes before the kill is counted, and also when the cgroup is removed.
            return os.eventfd_read(alarm) > 1 or bool(os.pread(counters, 1, 0))
        select.select([], [], [counters])
    return True


class Relay:
    def __init__(self, engine: str, container: str, *, tty: bool) -> None:
        self._engine, self._container, self._tty = engine, container, tty

    def run(self) -> int:
        try:
            output = self._attach()
            self._ask("POST", "start")
        except (OSError, RefusedError) as error:
            failure = {"error": f"Cannot start the container: {str(error)[:500]}", "transient": True}
            os.write(_ERRORS, json.dumps(failure).encode())
            return UNKNOWN_CODE
        os.close(_ERRORS)
        for errand in (self._forward_signals, self._watch_memory):
            threading.Thread(target=errand, daemon=True).start()
        self._copy(output)
        while True:
            try:
                return self._follow()
            except RefusedError as error:
                os.write(2, f"corral: the container is lost: {error}\n".encode())
                return UNKNOWN_CODE
            except (OSError, ValueError):  # The engine is restarting, which a container may outlive.
                time.sleep(0.5)

    def _follow(self) -> int:
        """Its output has ended, so it has most likely exited."""
        while True:
            with suppress(TimeoutError):
                return int(json.loads(self._ask("POST", "wait", timeout=2))["StatusCode"])
            if json.loads(self._ask("GET", "json"))["State"]["Running"]:
                with suppress(RefusedError):
                    self._copy(self._attach())

    def _attach(self) -> BufferedReader:
        return self._open("POST", "attach?stream=1&stdout=1&stderr=1", None)

    def _copy(self, output: BufferedReader) -> None:
        with output, suppress(OSError):
            while self._tty and (data := output.read1()):
                os.write(1, data)
            while len(header := output.read(HEADER_BYTES)) == HEADER_BYTES:
                fd, size = frame(header)
                os.write(fd, output.read(size))

    def _watch_memory(self) -> None:
        with suppress(OSError, RefusedError, KeyError, ValueError):
            about = json.loads(self._ask("GET", "json"))
            if await_oom(about["State"]["Pid"], about["Id"]):
                open(OOM_FILE, "w").close()

    def _forward_signals(self) -> None:
        while True:
            order = os.read(0, 1)
            number = order[0] if order else signal.SIGKILL  # With the shim gone, nothing would supervise it.
            try:
                with suppress(RefusedError):  # It has just exited.
                    self._ask("POST", f"kill?signal={int(number)}")
            except OSError:
                if number == signal.SIGKILL:  # The agent removes it once the engine is back.
                    os._exit(128 + number)
            if not order:
                return

    def _ask(self, method: str, action: str, timeout: float = _PATIENCE) -> bytes:
        with self._open(method, action, timeout) as reply:
            return reply.read()

    def _open(self, method: str, action: str, timeout: float | None) -> BufferedReader:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout or _PATIENCE)
            connection.connect(self._engine)
            connection.sendall(request_bytes(method, f"/containers/{self._container}/{action}"))
            reply = connection.makefile("rb")
            status = reply.readline()
            while reply.readline().strip():
                pass
            if not succeeded(status):
                with reply:
                    text = reply.read().decode(errors="replace")
                with suppress(ValueError, KeyError):
                    text = json.loads(text)["message"]
                raise RefusedError(text)
            connection.settimeout(timeout)
            return reply


if __name__ == "__main__":
    for ignored in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):  # At shutdown the shim stops the container.
        signal.signal(ignored, signal.SIG_IGN)
    os._exit(Relay(sys.argv[1], sys.argv[2], tty=sys.argv[3] == "tty").run())
