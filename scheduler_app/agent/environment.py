"""A task's environment variables, and the `${...}` in its settings."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from scheduler_app.agent.layout import AllocationPaths
from scheduler_app.spec.allocation import GrantedPort
from scheduler_app.spec.job import Group, Job, Task
from scheduler_app.spec.node import NodeSpec
from scheduler_app.spec.protocol import Assignment
from scheduler_app.spec.settings import PREFIX

GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES")

_INHERITED = re.compile(r"PATH|LANG|LANGUAGE|LC_[A-Z]+|TZ")
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_REFERENCE = re.compile(r"\$\$\{|\$\{([^${}]+)\}")
_NODE_NAMES = [f"node.{name}" for name in ("unique.id", "unique.name", "datacenter", "pool", "class", "region")]
_INDEXED = re.compile(r'(env|attr|meta)\["(.+)"\]')


@dataclass(frozen=True)
class Scope:
    """What `${...}` can name. Anything else stays as it is written, for a shell may know it."""

    node_id: str
    node: NodeSpec
    variables: Mapping[str, str]

    def plus(self, variables: Mapping[str, str]) -> "Scope":
        return replace(self, variables={**self.variables, **variables})

    def everything(self) -> dict[str, str]:
        """Each name that `${...}` knows, with its value."""
        names = [
            *_NODE_NAMES,
            *(f"attr.{key}" for key in self.node.attributes),
            *(f"meta.{key}" for key in self.node.meta),
        ]
        return {name: self.node.lookup(self.node_id, name) or "" for name in names} | dict(self.variables)

    def expand(self, text: str) -> str:
        return _REFERENCE.sub(self._substitute, text)

    def expand_all(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.expand_all(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.expand_all(item) for item in value]
        return self.expand(value) if isinstance(value, str) else value

    def _substitute(self, match: re.Match[str]) -> str:
        if match[1] is None:
            return "${"
        name = match[1].strip()
        if indexed := _INDEXED.fullmatch(name):
            name = f"{indexed[1]}.{indexed[2]}"
        value = self.node.lookup(self.node_id, name)
        if value is None:
            value = self.variables.get(name.removeprefix("env."))
        if value is None and name.startswith(("NOMAD_", "CORRAL_")):
            value = self.variables.get(_variable_name(name))
        return match[0] if value is None else value


def inherited(environment: Mapping[str, str]) -> dict[str, str]:
    """The agent's environment may hold its token and the server's secrets, so only these few pass."""
    return {"PATH": DEFAULT_PATH} | {name: value for name, value in environment.items() if _INHERITED.fullmatch(name)}


def task_scope(
    base: Scope, job: Job, group: Group, task: Task | None, assignment: Assignment, paths: AllocationPaths
) -> Scope:
    """Each layer may refer to those before it: the placement, then `meta`, then `env`. No task means the group."""
    scope = base.plus(_placement(base.node, job, assignment, paths) | _gang(assignment))
    gpus = assignment.grant.device_ids(task.name) if task else []
    visible = dict.fromkeys(GPU_VARIABLES, ",".join(gpus))
    if gpus or base.node.devices:
        scope = scope.plus(visible)
    if task is None:
        task = Task()
    else:
        scope = scope.plus(_share(base.node, task, assignment, paths))
    for port in assignment.grant.ports:
        scope = scope.plus(_port(port))
    meta = {
        _variable_name(f"NOMAD_META_{scope.expand(key)}"): scope.expand(value)
        for key, value in (job.meta | group.meta | task.meta).items()
        if not key.startswith(PREFIX)
    }
    scope = scope.plus({name.upper(): value for name, value in meta.items()} | meta)
    # An `env` value may name another; its own name means the value that it replaces, as in "/opt/bin:${PATH}".
    draft = {name: scope.expand(value) for name, value in task.env.items()}
    env = {}
    for name, value in task.env.items():
        others = {other: text for other, text in draft.items() if other != name} if "${" in value else {}
        env[scope.expand(name)] = scope.plus(others).expand(value)
    return scope.plus(env | visible if gpus else env)  # A number in `env` would name the GPU of another task.


def _placement(node: NodeSpec, job: Job, assignment: Assignment, paths: AllocationPaths) -> dict[str, str]:
    return {
        "NOMAD_ALLOC_DIR": str(paths.shared),
        "NOMAD_ALLOC_ID": assignment.id,
        "NOMAD_SHORT_ALLOC_ID": assignment.id[:8],
        "NOMAD_ALLOC_INDEX": str(assignment.index),
        "NOMAD_ALLOC_NAME": f"{job.id}.{assignment.group}[{assignment.index}]",
        "NOMAD_GROUP_NAME": assignment.group,
        "NOMAD_JOB_ID": job.id,
        "NOMAD_JOB_NAME": job.name,
        "NOMAD_NAMESPACE": job.namespace,
        "NOMAD_REGION": job.region,
        "NOMAD_DC": node.datacenter,
    } | ({"NOMAD_JOB_PARENT_ID": job.parent_id} if job.parent_id else {})


def _gang(assignment: Assignment) -> dict[str, str]:
    if (gang := assignment.gang) is None:
        return {}
    return {
        "CORRAL_GANG_RANK": str(assignment.index),
        "CORRAL_GANG_SIZE": str(gang.size),
        "CORRAL_GANG_LEADER": gang.leader,
        "CORRAL_ATTEMPT": str(gang.attempt),
    } | {_variable_name(f"CORRAL_GANG_LEADER_PORT_{label}"): str(port) for label, port in gang.leader_ports.items()}


def _share(node: NodeSpec, task: Task, assignment: Assignment, paths: AllocationPaths) -> dict[str, str]:
    cores = assignment.grant.cores.get(task.name, ())
    variables = {
        "NOMAD_TASK_NAME": task.name,
        "NOMAD_TASK_DIR": paths.task(task.name) / "local",
        "NOMAD_SECRETS_DIR": paths.task(task.name) / "secrets",
        "NOMAD_CPU_LIMIT": len(cores) * node.mhz_per_core or task.resources.cpu,
        "NOMAD_CPU_CORES": ",".join(map(str, cores)),
        "NOMAD_MEMORY_LIMIT": task.resources.memory_mb,
    }
    if task.driver != "raw_exec":  # It has a view of files of its own.
        variables |= {"NOMAD_ALLOC_DIR": "/alloc", "NOMAD_TASK_DIR": "/local", "NOMAD_SECRETS_DIR": "/secrets"}
    if assignment.grant.oversubscribed and task.resources.memory_max_mb > 0:
        variables["NOMAD_MEMORY_MAX_LIMIT"] = task.resources.memory_max_mb
    return {name: str(value) for name, value in variables.items()}


def _port(port: GrantedPort) -> dict[str, str]:
    address = f"[{port.host_ip}]:{port.value}" if ":" in port.host_ip else f"{port.host_ip}:{port.value}"
    inside = str(port.to if port.to > 0 else port.value)
    values = {"IP": port.host_ip, "ADDR": address, "PORT": inside, "ALLOC_PORT": inside}
    values |= {"HOST_IP": port.host_ip, "HOST_ADDR": address, "HOST_PORT": str(port.value)}
    variables = {_variable_name(f"NOMAD_{kind}_{port.label}"): value for kind, value in values.items()}
    if "=" not in port.label:  # Nomad leaves the label of these three as it is written.
        variables |= {f"NOMAD_{kind}_{port.label}": values[kind] for kind in ("ALLOC_PORT", "HOST_IP", "HOST_ADDR")}
    return variables


def _variable_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]", "_", name)
