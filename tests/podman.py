"""A Podman of the tests' own, and a registry on loopback that has one image: the machine's busybox."""

import base64
import fcntl
import hashlib
import io
import json
import os
import platform
import socket
import struct
import subprocess
import tarfile
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import psutil

from tests.harness import eventually

LOGIN = {"username": "ada", "password": "open-sesame"}
_SETTINGS = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[network]
network_config_dir = "{home}/networks"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
tmp_dir = "{home}/tmp"
"""
_SET_FLAGS, _DELETE_BRIDGE = 0x8914, 0x89A1
_OCI = "application/vnd.oci.image"


def _layer(busybox):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.add(busybox.resolve(), "bin/busybox")
        for name in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}:
            link = tarfile.TarInfo(f"bin/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            archive.addfile(link)
    return buffer.getvalue()


class Registry(ThreadingHTTPServer):
    """It serves the image under any name but `missing`. `private` needs the login, and `stalled` never comes."""

    def __init__(self, busybox):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address, self.blobs, self.pulls = f"127.0.0.1:{self.server_port}", {}, []
        self.closing = threading.Event()
        layer = self._add("layer.v1.tar", _layer(busybox))
        config = {
            "os": "linux",
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "config": {"Cmd": ["sleep", "600"], "Env": ["PATH=/bin"]},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        }
        config = self._add("config.v1+json", json.dumps(config).encode())
        self.manifest = json.dumps({"schemaVersion": 2, "config": config, "layers": [layer]}).encode()

    def _add(self, kind, data):
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        self.blobs[digest] = data
        return {"mediaType": f"{_OCI}.{kind}", "digest": digest, "size": len(data)}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name, kind, key = [*self.path.split("/")[2:], "", ""][:3]
        login = "Basic " + base64.b64encode(":".join(LOGIN.values()).encode()).decode()
        if name in ("", "private") and self.headers["Authorization"] != login:
            self._reply(401, b'{"errors": [{"code": "UNAUTHORIZED", "message": "who are you"}]}')
        elif name == "missing":
            self._reply(404, b'{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}')
        elif name == "stalled":
            self.server.closing.wait()
        elif kind == "manifests":
            self.server.pulls.append(f"{name}:{key}")
            self._reply(200, self.server.manifest, f"{_OCI}.manifest.v1+json")
        else:
            self._reply(200, self.server.blobs.get(key, b"{}"))

    def _reply(self, status, body, kind="application/json"):
        self.send_response(status)
        self.send_header("WWW-Authenticate", 'Basic realm="test"')
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@dataclass
class Podman:
    socket: Path
    registry: Registry
    http: httpx.Client

    @property
    def endpoint(self):
        return f"unix://{self.socket}"

    def image(self, name="busybox:1"):
        return f"{self.registry.address}/{name}"

    def containers(self, allocation_id=""):
        listed = self.http.get("/containers/json", params={"all": True}).json()
        return sorted(name for each in listed if allocation_id in (name := each["Names"][0].lstrip("/")))

    def inspect(self, name):
        return self.http.get(f"/containers/{name}/json").json()

    def answers(self):
        with suppress(httpx.TransportError):
            return self.http.get("/_ping").is_success
        return False


def _end_monitors(home):
    """This Podman's monitor of each `exec` would linger for minutes."""
    for process in psutil.process_iter(["name", "cmdline"]):
        if process.info["name"] == "conmon" and str(home / "root") in (process.info["cmdline"] or ()):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _own_bridge(home, stack):
    """CNI's default one is the machine's, and is never removed. Netavark ignores this file, and cleans up by itself."""
    name, number = f"corral{os.getpid()}", os.getpid() % 4096
    subnet = f"10.{212 + number // 1024}.{number // 4 % 256}.{number % 4 * 64}/26"
    addresses = {"type": "host-local", "dataDir": f"{home}/addresses", "ranges": [[{"subnet": subnet}]]}
    plugins = [
        {"type": "bridge", "bridge": name, "isGateway": True, "ipam": addresses | {"routes": [{"dst": "0.0.0.0/0"}]}},
        {"type": "portmap", "capabilities": {"portMappings": True}},
    ]
    (home / "networks").mkdir()
    (home / "networks/podman.conflist").write_text(
        json.dumps({"cniVersion": "0.4.0", "name": "podman", "plugins": plugins})
    )
    stack.callback(_remove_bridge, name)


def _remove_bridge(name):
    if Path("/sys/class/net", name).exists():
        with socket.socket() as control:
            fcntl.ioctl(control, _SET_FLAGS, struct.pack("16s24x", name.encode()))  # It must be down.
            fcntl.ioctl(control, _DELETE_BRIDGE, struct.pack("16s", name.encode()))


@contextmanager
def run_podman(binary, busybox):
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="podman-")))  # Short enough for sockets.
        registry = stack.enter_context(Registry(busybox))
        threading.Thread(target=registry.serve_forever, args=(0.05,), daemon=True).start()
        stack.callback(registry.shutdown)
        stack.callback(registry.closing.set)
        (home / "containers.conf").write_text(_SETTINGS.format(home=home))
        (home / "registries.conf").write_text(f'[[registry]]\nlocation = "{registry.address}"\ninsecure = true\n')
        _own_bridge(home, stack)
        env = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin", "HOME": str(home)}
        env |= {"CONTAINERS_CONF": f"{home}/containers.conf", "CONTAINERS_REGISTRIES_CONF": f"{home}/registries.conf"}
        command = [binary, "--root", home / "root", "--runroot", home / "run", "--storage-driver", "vfs"]
        endpoint = home / "engine.sock"
        serve = [*command, "system", "service", "--time", "0", f"unix://{endpoint}"]
        service = subprocess.Popen(serve, env=env, cwd=home)
        stack.callback(_end_monitors, home)
        stack.callback(subprocess.run, [*command, "rm", "--all", "--force", "--time", "0"], env=env, check=False)
        stack.callback(service.wait)
        stack.callback(service.kill)
        http = httpx.Client(transport=httpx.HTTPTransport(uds=str(endpoint)), base_url="http://engine", timeout=60)
        podman = Podman(endpoint, registry, stack.enter_context(http))
        eventually(podman.answers)
        yield podman
