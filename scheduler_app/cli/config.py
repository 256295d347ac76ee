"""Config files, which use the key names of Nomad's agent configuration.

A key of Nomad's that has no effect here gets a warning. Any other unknown key is refused, as it is likely misspelt.
"""

import ipaddress
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from pydantic import ValidationError

from scheduler_app import logs
from scheduler_app.agent.config import (
    HOST_NAMESPACES,
    MAX_GPUS,
    AgentConfig,
    ArtifactLimits,
    DeclaredGpus,
    DockerConfig,
    HostNetworkConfig,
)
from scheduler_app.cli.foreign_keys import ADVICE, IGNORED, REFUSED
from scheduler_app.cli.inputs import display_name, read_text
from scheduler_app.spec import hcl1
from scheduler_app.spec.config import CORE, ServerConfig, check_types
from scheduler_app.spec.docker import capability
from scheduler_app.spec.errors import SpecError, did_you_mean
from scheduler_app.spec.hcl1 import Item
from scheduler_app.spec.job import JobType
from scheduler_app.spec.node import POOL_NAME, HostVolume, Reserved
from scheduler_app.spec.scheduler_config import INITIAL_CONFIG, SchedulerConfig
from scheduler_app.spec.units import Nanos, format_duration, parse_duration
from scheduler_app.spec.volumes import VOLUME_NAME, VOLUME_NAME_RULE

Settings: TypeAlias = dict[str, Any]
Readers: TypeAlias = Mapping[str, Callable[[Item], Any]]


@dataclass
class Config:
    server: ServerConfig = field(default_factory=ServerConfig)
    node: Settings = field(default_factory=dict)  # Arguments of AgentConfig.
    has_client: bool = False
    disabled: dict[str, Item] = field(default_factory=dict)  # Any `enabled = false` of "server" and "client".
    variables: dict[str, str] = field(default_factory=dict)  # For those that the environment does not set.
    warnings: list[str] = field(default_factory=list)


def _integer(item: Item) -> int:
    # A number may be in quotes, as in Nomad.
    if not re.fullmatch(r"-?[0-9]{1,30}", str(item.value)):
        raise item.error(f"{item.key} must be a whole number")
    return int(str(item.value))


def _whole(item: Item, low: int = 0, high: int = 2**31 - 1) -> int:
    if not low <= _integer(item) <= high:
        raise item.error(f"{item.key} must be from {low} to {high}")
    return _integer(item)


def _capacity(item: Item) -> int | None:
    return _whole(item) or None  # Nomad's 0 means "detect it".


def _size(item: Item) -> int:
    if not (size := re.fullmatch(r"([1-9]\d{0,14}) ?(?:([KMGT])(I?))?B", item.text().upper())):
        raise item.error(f'{item.key} must be a size such as "500MB" or "2GiB"')
    return int(int(size[1]) * (1024 if size[3] else 1000) ** " KMGT".index(size[2] or " "))


def _percent(item: Item) -> float:
    if not (re.fullmatch(r"[0-9]+(\.[0-9]+)?", str(item.value)) and 0 < float(str(item.value)) <= 100):
        raise item.error(f"{item.key} must be a number above 0 and up to 100")
    return float(str(item.value))


def _boolean(item: Item) -> bool:
    if str(item.value).lower() not in ("true", "false"):
        raise item.error(f"{item.key} must be true or false")
    return str(item.value).lower() == "true"


def _duration(item: Item, shortest: Nanos = 0) -> Nanos:
    try:
        nanos = parse_duration(str(item.value))
    except ValueError as error:
        raise item.error(f"{item.key}: {error}") from None
    if nanos < shortest:
        raise item.error(f"{item.key} must be {'more than 0s' if shortest else '0s or more'}")
    return nanos


def _matching(item: Item, pattern: str, rule: str) -> str:
    if not re.fullmatch(pattern, item.text()):
        raise item.error(f"{item.key} must be {rule}")
    return item.text()


def _ranges(item: Item, low: int, high: int) -> frozenset[int]:
    numbers: set[int] = set()
    for part in filter(str.strip, str(item.value).split(",")):
        match = re.fullmatch(r"\s*([0-9]{1,5})\s*(?:-\s*([0-9]{1,5})\s*)?", part)
        if not match or not low <= int(match[1]) <= int(match[2] or match[1]) <= high:
            raise item.error(f'{item.key} must be text such as "2,5,8-11", with numbers from {low} to {high}')
        numbers.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return frozenset(numbers)


def _cidr(item: Item) -> str:
    text = item.text()
    try:
        ipaddress.ip_network(text, strict=False)
    except ValueError:
        raise item.error(f'cidr must be a network such as "10.0.0.0/8", not "{text}"') from None
    return text


def _scheduler_types(item: Item) -> list[str]:
    try:
        check_types(types := list(item.texts()))
    except SpecError as error:
        raise item.error(str(error)) from None
    return types if CORE in types else [CORE, *types]


def _namespaces(item: Item) -> list[str]:
    if not set(item.texts()) <= set(HOST_NAMESPACES):
        raise item.error(f"{item.key} may hold only {', '.join(HOST_NAMESPACES)}")
    return item.texts()


def _meta(items: Iterable[Item]) -> dict[str, str]:
    meta = {}
    for item in items:
        if not isinstance(item.value, str | int | float):
            raise item.error(f"meta.{item.key} must be text")
        meta[item.key] = str(item.value).lower() if isinstance(item.value, bool) else str(item.value)
    return meta


_name = partial(_matching, pattern=".{1,255}", rule="1 to 255 characters long")
_log_level = partial(_matching, pattern=f"(?i){'|'.join(logs.LEVELS)}", rule=f"one of {', '.join(logs.LEVELS)}")
_port = partial(_whole, low=1, high=65_535)
_ports = partial(_ranges, low=1, high=65_535)

# What each block takes. A block within is listed with `Item.block`, or with `Item.labelled` if it needs a name.
KEYS: dict[str, Readers] = {
    "": {
        "name": _name,
        "datacenter": _name,
        "server": Item.block,
        "client": Item.block,
        "plugin": Item.labelled,
        "log_level": _log_level,
        "log_json": lambda item: "json" if _boolean(item) else "text",
        "tls": Item.block,
    },
    "tls": {"ca_file": Item.text},
    "server": {
        "enabled": _boolean,
        "num_schedulers": _integer,
        "enabled_schedulers": _scheduler_types,
        "default_scheduler_config": Item.block,
        "min_heartbeat_ttl": _duration,
        "heartbeat_grace": _duration,
        "sweep_interval": _duration,
        "eval_lease": _duration,
        "job_gc_threshold": _duration,
        "eval_gc_threshold": _duration,
        "node_gc_threshold": _duration,
        "log_tails_max_mb": _whole,
    },
    "server.default_scheduler_config": {
        "scheduler_algorithm": partial(_matching, pattern="binpack|spread", rule='"binpack" or "spread"'),
        "memory_oversubscription_enabled": _boolean,
        "reject_job_registration": _boolean,
        "pause_eval_broker": _boolean,
        "preemption_config": Item.block,
    },
    "server.default_scheduler_config.preemption_config": {
        f"{job_type}_scheduler_enabled": _boolean for job_type in JobType
    },
    "client": {
        "enabled": _boolean,
        "node_pool": partial(_matching, pattern=POOL_NAME, rule='1 to 128 letters, digits, "-" and "_"'),
        "node_class": Item.text,
        "cpu_total_compute": _capacity,
        "memory_total_mb": _capacity,
        "disk_total_mb": _capacity,
        "gpus": partial(_whole, high=MAX_GPUS),
        "gpu": Item.labelled,
        "network_interface": Item.text,
        "network_speed": _capacity,
        "min_dynamic_port": _port,
        "max_dynamic_port": _port,
        "max_kill_timeout": _duration,
        "gc_interval": partial(_duration, shortest=1),
        "gc_max_age": _duration,
        "gc_disk_usage_threshold": _percent,
        "gc_inode_usage_threshold": _percent,
        "meta": Item.block,
        "reserved": Item.block,
        "host_network": Item.labelled,
        "host_volume": Item.labelled,
        "artifact": Item.block,
    },
    "client.artifact": {
        "http_read_timeout": partial(_duration, shortest=1),
        "http_max_size": _size,
        "decompression_size_limit": _size,
        "decompression_file_count_limit": partial(_whole, low=1),
    },
    "client.reserved": {
        "cpu": _whole,
        "cores": partial(_ranges, low=0, high=65_535),
        "memory": _whole,
        "disk": _whole,
        "reserved_ports": _ports,
    },
    "client.gpu": {"count": partial(_whole, low=1, high=MAX_GPUS), "memory": partial(_whole, low=1)},
    "client.host_network": {"cidr": _cidr, "interface": Item.text, "reserved_ports": _ports},
    "client.host_volume": {"path": partial(_matching, pattern="/.*", rule="an absolute path"), "read_only": _boolean},
    "plugin.raw_exec": {"config": Item.block},
    "plugin.raw_exec.config": {"enabled": _boolean},
    "plugin.docker": {"config": Item.block},
    "plugin.docker.config": {
        "enabled": _boolean,
        "endpoint": partial(_matching, pattern="unix:///.+", rule='a socket of this machine, as in "unix:///run/x"'),
        "infra_image": _name,
        "allow_privileged": _boolean,
        "allow_devices": _boolean,
        "allow_caps": lambda item: list(map(capability, item.texts())),
        "allow_host_namespaces": _namespaces,
        "allow_runtimes": Item.texts,
        "auth": Item.block,
        "volumes": Item.block,
    },
    "plugin.docker.config.auth": {"config": lambda item: Path(_matching(item, "/.*", "an absolute path"))},
    "plugin.docker.config.volumes": {
        "enabled": _boolean,
        "selinuxlabel": partial(_matching, pattern="[zZ]?", rule='"z" or "Z"'),
    },
}
_CLIENT_FIELDS = {"cpu_total_compute": "cpu", "memory_total_mb": "memory_mb", "disk_total_mb": "disk_mb"}
_ARTIFACT_FIELDS = {
    "http_read_timeout": "timeout",
    "http_max_size": "size",
    "decompression_size_limit": "unpacked_size",
    "decompression_file_count_limit": "files",
}
_VARIABLES = {"log_level": "CORRAL_LOG_LEVEL", "log_json": "CORRAL_LOG_FORMAT", "ca_file": "CORRAL_CACERT"}
_RESERVED_FIELDS = {"memory": "memory_mb", "disk": "disk_mb", "reserved_ports": "ports"}


def load_config(path: Path | None) -> Config:
    config = Config()
    if path is None:
        return config
    top = _read(hcl1.parse(read_text(path), display_name(path)), "", config)
    top |= _read(top.pop("tls", ()), "tls", config)
    config.variables = {name: top.pop(key) for key, name in _VARIABLES.items() if key in top}
    config.server = _server(top.pop("server", ()), config)
    config.has_client = "client" in top
    client, plugins = _client(top.pop("client", ()), config), _plugins(top.pop("plugin", ()), config)
    config.node = top | client | plugins
    return config


def _read(items: Iterable[Item], block: str, config: Config) -> Settings:
    """A block's settings by key. The items of repeated inner blocks are joined."""
    readers, ignored = KEYS[block], IGNORED.get(block, "").split()
    settings: Settings = {}
    for item in items:
        name = f"{block}.{item.key}".lstrip(".")
        if item.key in readers:
            value = readers[item.key](item)
            if item.key in settings and not isinstance(value, tuple):
                raise item.error(f"{name} is set twice")
            settings[item.key] = settings[item.key] + value if item.key in settings else value
            if item.key == "enabled" and not value:
                config.disabled[block] = item
        elif item.key in ignored:
            config.warnings.append(f"{item.where}: {name} is ignored: {ADVICE.get(item.key, 'it is not supported')}")
        elif item.key in REFUSED:
            raise item.error(f"{name} is not supported: {REFUSED[item.key]}")
        else:
            raise item.unknown([*readers, *ignored], f"the {block} block" if block else "a config file")
    return settings


def _server(items: tuple[Item, ...], config: Config) -> ServerConfig:
    settings = _read(items, "server", config)
    settings.pop("enabled", None)
    if "default_scheduler_config" in settings:
        settings["default_scheduler_config"] = _scheduler_config(settings["default_scheduler_config"], config)
    try:
        return ServerConfig(**settings)
    except ValidationError as error:
        item = next(item for item in items if item.key == error.errors()[0]["loc"][0])
        bounds = ServerConfig.model_json_schema()["properties"][item.key]
        show = format_duration if KEYS["server"][item.key] is _duration else str
        raise item.error(f"{item.key} must be from {show(bounds['minimum'])} to {show(bounds['maximum'])}") from None


def _scheduler_config(items: tuple[Item, ...], config: Config) -> SchedulerConfig:
    """As in Nomad, a preemption switch that the file leaves out keeps its default."""
    block = "server.default_scheduler_config"
    settings = _read(items, block, config)
    switches = _read(settings.pop("preemption_config", ()), f"{block}.preemption_config", config)
    switches = _renamed(switches, {"sysbatch_scheduler_enabled": "sys_batch_scheduler_enabled"})
    return SchedulerConfig(**settings, preemption_config=INITIAL_CONFIG.preemption_config.model_copy(update=switches))


def _client(items: tuple[Item, ...], config: Config) -> Settings:
    settings = _renamed(_read(items, "client", config), _CLIENT_FIELDS)
    settings.pop("enabled", None)
    lowest = settings.get("min_dynamic_port", AgentConfig.min_dynamic_port)
    highest = settings.get("max_dynamic_port", AgentConfig.max_dynamic_port)
    if lowest > highest:
        item = next(item for item in items if item.key.endswith("_dynamic_port"))
        raise item.error(f"min_dynamic_port ({lowest}) is above max_dynamic_port ({highest})")
    reserved = _renamed(_read(settings.pop("reserved", ()), "client.reserved", config), _RESERVED_FIELDS)
    networks = tuple(_host_network(block, config) for block in settings.pop("host_network", ()))
    meta = _meta(settings.pop("meta", ()))
    if block := settings.pop("artifact", ()):
        settings["artifact"] = ArtifactLimits(**_renamed(_read(block, "client.artifact", config), _ARTIFACT_FIELDS))
    if blocks := settings.pop("host_volume", ()):
        settings["volumes"] = _host_volumes(blocks, config)
    if blocks := settings.pop("gpu", ()):
        if "gpus" in settings:
            raise blocks[0].error("gpu blocks cannot be combined with gpus: keep one of the two")
        settings["gpus"] = _gpus(blocks, config)
    elif "gpus" in settings:
        settings["gpus"] = (DeclaredGpus(count=settings["gpus"]),)
    return settings | {"reserved": Reserved(**reserved), "host_networks": networks, "meta": meta}


def _gpus(blocks: Iterable[Item], config: Config) -> tuple[DeclaredGpus, ...]:
    models: dict[str, DeclaredGpus] = {}
    for block in blocks:
        if not re.fullmatch("[^/]{1,255}", block.key):
            raise block.error('the model of a gpu block must be 1 to 255 characters long, with no "/"')
        if block.key in models:
            raise block.error(f'gpu "{block.key}" is set twice')
        settings = _read(block.block(), "client.gpu", config)
        models[block.key] = DeclaredGpus(
            model=block.key, count=settings.get("count", 1), memory_mb=settings.get("memory")
        )
    return tuple(models.values())


def _host_network(block: Item, config: Config) -> HostNetworkConfig:
    network = HostNetworkConfig(name=block.key, **_read(block.block(), "client.host_network", config))
    if not (network.cidr or network.interface):
        raise block.error(f'host_network "{block.key}" needs a cidr or an interface')
    return network


def _host_volumes(blocks: Iterable[Item], config: Config) -> dict[str, HostVolume]:
    volumes: dict[str, HostVolume] = {}
    for block in blocks:
        if not re.fullmatch(VOLUME_NAME, block.key):
            raise block.error(f"the name of a host_volume must be {VOLUME_NAME_RULE}")
        if block.key in volumes:
            raise block.error(f'host_volume "{block.key}" is set twice')
        if "path" not in (settings := _read(block.block(), "client.host_volume", config)):
            raise block.error(f'host_volume "{block.key}" needs a path')
        volumes[block.key] = HostVolume(**settings)
    return volumes


def _plugins(plugins: tuple[Item, ...], config: Config) -> Settings:
    items: dict[str, list[Item]] = {"raw_exec": [], "docker": []}
    for plugin in plugins:
        if plugin.key in items:
            items[plugin.key] += _read(plugin.block(), f"plugin.{plugin.key}", config).get("config", ())
        else:
            hint = did_you_mean(plugin.key, items)
            config.warnings.append(f'{plugin.where}: plugin "{plugin.key}" is ignored: it is not supported{hint}')
    settings = _renamed(_read(items["raw_exec"], "plugin.raw_exec.config", config), {"enabled": "raw_exec"})
    return settings | {"docker": _docker(items["docker"], config)} if items["docker"] else settings


def _docker(items: list[Item], config: Config) -> DockerConfig:
    block = "plugin.docker.config"
    settings = _read(items, block, config)
    auth, volumes = (_read(settings.pop(name, ()), f"{block}.{name}", config) for name in ("auth", "volumes"))
    settings |= _renamed(auth, {"config": "auth_file"})
    settings |= _renamed(volumes, {"enabled": "allow_volumes", "selinuxlabel": "selinux_label"})
    settings = {key: tuple(value) if isinstance(value, list) else value for key, value in settings.items()}
    return DockerConfig(**settings)


def _renamed(settings: Settings, names: Mapping[str, str]) -> Settings:
    return {names.get(key, key): value for key, value in settings.items()}
