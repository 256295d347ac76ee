"""Describes containers in the terms of the Docker API."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from scheduler_app.agent.config import DEFAULT_CAPS, DockerConfig
from scheduler_app.agent.drivers.base import Launch, StartError
from scheduler_app.agent.drivers.docker.engine import Engine
from scheduler_app.agent.drivers.docker.ledger import Container
from scheduler_app.agent.drivers.docker.mounts import Mounts
from scheduler_app.spec.allocation import GrantedPort
from scheduler_app.spec.docker import ContainerConfig, read_dns
from scheduler_app.spec.errors import quoted
from scheduler_app.spec.job import Network
from scheduler_app.spec.units import MIB
from scheduler_app.spec.wire import Json

_NO_LOGS = {"LogConfig": {"Type": "none"}}  # The shim keeps them.


def group_network(launch: Launch) -> Network:
    return launch.group.networks[0] if launch.group.networks else Network()


def shares_network(launch: Launch, config: ContainerConfig) -> bool:
    return group_network(launch).mode in ("bridge", "none") and not config.network_mode


def holder_body(launch: Launch, members: Sequence[ContainerConfig], settings: DockerConfig) -> Json:
    """The container that holds a group's network. Engines take ports and names only from that one."""
    mode = group_network(launch).mode
    ports = launch.assignment.grant.ports if mode == "bridge" else ()
    mapped = {label: to for member in members for label, to in member.port_map.items()}
    network, host = _network(launch, members, _mapped(ports, mapped))
    host |= _NO_LOGS | {"NetworkMode": mode, "CapDrop": ["ALL"]}
    return network | {"Image": settings.infra_image, "Labels": _labels(launch), "HostConfig": host}


def task_body(
    launch: Launch, config: ContainerConfig, settings: DockerConfig, container: Container, holder: str
) -> Json:
    """`holder` names the container whose network it joins, if any."""
    engine = container.engine
    mode = f"container:{holder}" if holder else config.network_mode or "bridge"
    ports = _ports(launch, config)
    host: Json = {}
    if mode.startswith("container:"):  # Docker passes the host name on by itself, and refuses another.
        network: Json = {"Hostname": _hostname(launch, [config])} if engine.podman else {}
    else:
        network, host = _network(launch, [config], () if mode in ("host", "none") else ports)
    gpus = launch.assignment.grant.device_ids(launch.task.name)
    env = dict(launch.env) | {f"NOMAD_PORT_{label}": str(to) for label, to in config.port_map.items()}
    if gpus:  # It sees only its own, which CUDA counts from 0.
        env["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(len(gpus))))
    elif not (settings.allow_devices or settings.allow_privileged):
        env["NVIDIA_VISIBLE_DEVICES"] = "void"  # NVIDIA's runtime adds whichever the job or the image names here.
    host |= _NO_LOGS | _limits(launch, config) | _rights(config, settings) | _devices(config, gpus, engine)
    host |= Mounts(launch, config, settings, container).host_config | {"NetworkMode": mode, "Init": config.init}
    body = network | {
        "Image": config.image,
        "Entrypoint": config.entrypoint,
        "Cmd": [config.command, *config.args] if config.command else config.args,
        "WorkingDir": config.work_dir,
        "User": launch.scope.expand(launch.task.user),
        "Env": [f"{name}={value}" for name, value in env.items()],
        "Labels": config.labels | _labels(launch) | {"corral.task": launch.task.name},
        "Tty": config.tty,
        "OpenStdin": config.interactive,
        "HostConfig": _stated(host),
    }
    return _stated(body)


def _stated(fields: Json) -> Json:
    """An empty value would replace the image's or the engine's."""
    return {key: value for key, value in fields.items() if value}


def _labels(launch: Launch) -> dict[str, str]:
    own = {"corral.allocation": launch.assignment.id, "corral.node": launch.scope.node_id}
    return own | {"com.hashicorp.nomad.alloc_id": launch.assignment.id}  # Log collectors look for this one.


def _ports(launch: Launch, config: ContainerConfig) -> list[GrantedPort]:
    granted = {port.label: port for port in launch.assignment.grant.ports}
    own = [port.label for each in launch.task.resources.networks for port in each.reserved_ports + each.dynamic_ports]
    labels = dict.fromkeys([*config.ports, *config.port_map, *own])
    if missing := [label for label in labels if label not in granted]:
        raise StartError(f"The group's network has no port {quoted(missing[0])}")
    return _mapped((granted[label] for label in labels), config.port_map)


def _mapped(ports: Iterable[GrantedPort], port_map: dict[str, int]) -> list[GrantedPort]:
    return [replace(port, to=port_map.get(port.label, port.to)) for port in ports]


def _hostname(launch: Launch, configs: Sequence[ContainerConfig]) -> str:
    return next((each.hostname for each in configs if each.hostname), "") or launch.scope.expand(
        group_network(launch).hostname
    )


def _network(launch: Launch, configs: Sequence[ContainerConfig], ports: Iterable[GrantedPort]) -> tuple[Json, Json]:
    """The container's own fields, and those of its `HostConfig`."""
    bindings: dict[str, list[Json]] = {}
    for port in ports:
        for protocol in ("tcp", "udp"):
            inside = f"{port.to if port.to > 0 else port.value}/{protocol}"
            bindings.setdefault(inside, []).append({"HostIp": port.host_ip, "HostPort": str(port.value)})

    def gathered(key: str) -> list[str]:
        return list(dict.fromkeys(value for config in configs for value in getattr(config, key)))

    dns = read_dns(launch.scope.expand_all(group_network(launch).dns))
    own = {
        "Hostname": _hostname(launch, configs),
        "MacAddress": next((each.mac_address for each in configs if each.mac_address), ""),
        "ExposedPorts": {inside: {} for inside in bindings},
    }
    host = {
        "PortBindings": bindings,
        "Dns": gathered("dns_servers") or dns.servers,
        "DnsSearch": gathered("dns_search_domains") or dns.searches,
        "DnsOptions": gathered("dns_options") or dns.options,
        "ExtraHosts": gathered("extra_hosts"),
    }
    return _stated(own), _stated(host)


def _limits(launch: Launch, config: ContainerConfig) -> Json:
    asked, mhz, core_mhz = launch.task.resources, launch.cpu_mhz, launch.node.mhz_per_core
    ceiling = max(launch.memory_limit_mb, config.memory_hard_limit) if launch.memory_limit_mb else 0
    ulimits = {name: text.split(":") for name, text in config.ulimit.items()}
    return {
        "CpuShares": min(max(mhz, 2), 2**18),  # The kernel's bounds.
        "CpusetCpus": ",".join(map(str, launch.cores)),
        "CpuPeriod": config.cpu_cfs_period if config.cpu_hard_limit else 0,
        "CpuQuota": max(1_000, config.cpu_cfs_period * mhz // max(1, core_mhz)) if config.cpu_hard_limit else 0,
        "Memory": ceiling * MIB,
        "MemorySwap": ceiling * MIB,
        "MemoryReservation": asked.memory_mb * MIB if ceiling != asked.memory_mb else 0,
        "PidsLimit": config.pids_limit,
        "ShmSize": config.shm_size,
        "Ulimits": [{"Name": name, "Soft": int(both[0]), "Hard": int(both[-1])} for name, both in ulimits.items()],
        "Sysctls": config.sysctl,
    }


def _rights(config: ContainerConfig, settings: DockerConfig) -> Json:
    dropped = set(config.cap_drop)
    if not config.privileged and not {"ALL"} & {*dropped, *config.cap_add}:
        dropped.add("NET_RAW")  # Engines grant it by default, and it lets a container forge packets.
        if "ALL" not in settings.allow_caps:
            dropped |= set(DEFAULT_CAPS) - set(settings.allow_caps)
    return {
        "Privileged": config.privileged,
        "CapAdd": config.cap_add,
        "CapDrop": sorted(dropped - set(config.cap_add)),
        "SecurityOpt": config.security_opt,
        "GroupAdd": config.group_add,
        "ReadonlyRootfs": config.readonly_rootfs,
        "Runtime": config.runtime,
        "PidMode": config.pid_mode.replace("private", ""),  # It is the default, and Docker has no word for it.
        "UTSMode": config.uts_mode.replace("private", ""),
        "UsernsMode": config.userns_mode.replace("private", ""),
        "IpcMode": config.ipc_mode,
        "CgroupnsMode": config.cgroupns,
    }


def _devices(config: ContainerConfig, gpus: list[str], engine: Engine) -> Json:
    devices = [
        {
            "PathOnHost": each.host_path,
            "PathInContainer": each.container_path or each.host_path,
            "CgroupPermissions": each.cgroup_permissions,
        }
        for each in config.devices
    ]
    if engine.podman:  # It knows GPUs by their CDI names.
        return {"Devices": devices + [{"PathOnHost": f"nvidia.com/gpu={key}"} for key in gpus]}
    request = {"Driver": "nvidia", "DeviceIDs": gpus, "Capabilities": [["gpu"]]}
    return {"Devices": devices, "DeviceRequests": [request] if gpus else []}
