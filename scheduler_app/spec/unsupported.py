"""What a job may say that Corral does not act on. Each such thing is refused or warned about by name."""

from typing import Any

from scheduler_app.spec.changes import SETTING_PREFIX
from scheduler_app.spec.errors import did_you_mean, quoted
from scheduler_app.spec.job import Group, Job, Network, Resources, RestartPolicy, Task, member
from scheduler_app.spec.report import Report
from scheduler_app.spec.wire import Json, Wire

# Set by the server, and so present in a job that was read back from it.
_SERVER_KEYS = {
    *("status", "statusdescription", "stable", "version", "versiontag", "submittime", "nomadtokenid"),
    *("createindex", "modifyindex", "jobmodifyindex", "parentid", "dispatched", "dispatchidempotencytoken"),
}

# By key: its name in a job file, and the feature. A job that relies on one of these cannot work without it.
_REFUSED_KEYS = {
    "multiregion": ("multiregion", "multi-region deployment"),
    "vault": ("vault", "Vault"),
    "vaulttoken": ("vault_token", "Vault"),
    "vaultnamespace": ("vault_namespace", "Vault"),
    "csipluginconfig": ("csi_plugin", "CSI"),
    "kind": ("kind", "Consul Connect"),
    "secrets": ("secret", "fetching secrets from a provider"),
    "schedule": ("schedule", "pausing a task on a schedule"),
    "numa": ("numa", "NUMA-aware placement"),
    "cni": ("cni", "CNI"),
}

_UPDATE = ("update", "a new version replaces all allocations at once, with no canaries or health checks")
_MIGRATE = ("migrate", "it does not pace the moving of allocations, though max_parallel spreads evictions")
_SERVICE = ("service", "nothing is registered and no check is run")
_SHUTDOWN_DELAY = ("shutdown_delay", "tasks are signalled at once")
_IDENTITY = ("identity", "the task gets no identity token")

# By field: its name in a job file, and what happens instead.
_STORED_ONLY: dict[type[Wire], dict[str, tuple[str, str]]] = {
    Job: {"update": _UPDATE, "migrate": _MIGRATE, "ui": ("ui", "the dashboard does not show it")},
    Group: {
        "update": _UPDATE,
        "migrate": _MIGRATE,
        "services": _SERVICE,
        "shutdown_delay": _SHUTDOWN_DELAY,
        "disconnect": ("disconnect", "the allocations of a node that goes down are lost and replaced at once"),
        "scaling": ("scaling", "its bounds and policy are not applied to count"),
        "volumes": ("volume", "the group is placed without regard to volumes"),
    },
    Task: {
        "services": _SERVICE,
        "shutdown_delay": _SHUTDOWN_DELAY,
        "identity": _IDENTITY,
        "identities": _IDENTITY,
        "leader": ("leader", "the other tasks go on when this one ends"),
        "lifecycle": ("lifecycle", "the task starts with the others, as a main task"),
        "templates": ("template", "no file is rendered and no variable is set"),
        "artifacts": ("artifact", "nothing is downloaded"),
        "volume_mounts": ("volume_mount", "nothing is mounted"),
        "dispatch_payload": ("dispatch_payload", "no payload is written"),
        "actions": ("action", "it cannot be run"),
    },
    Resources: {"devices": ("device", "the task is placed without devices")},
    RestartPolicy: {"render_templates": ("render_templates", "no file is rendered")},
    Network: {
        "dns": ("dns", "tasks use the node's resolver"),
        "hostname": ("hostname", "tasks see the node's host name"),
    },
}


def report_unknown_key(model: type[Wire], key: str, value: Any, report: Report) -> None:
    """Account for a key that `model` has no field for. Clients send many that are empty, which say nothing."""
    folded = key.lower()
    if folded in _REFUSED_KEYS and (value or isinstance(value, dict)):
        name, feature = _REFUSED_KEYS[folded]
        report.at(name).refuse(f"{feature} is not supported")
    elif folded == "enabled" and "disabled" in model.model_fields:
        report.at("enabled").warn('is obsolete and ignored; use "disabled"')
    elif folded == "iops" and model is Resources and value:
        report.at("iops").warn("is obsolete and ignored; disk operations are neither reserved nor limited")
    elif not _is_empty(value) and not (issubclass(model, Job) and folded in _SERVER_KEYS):
        hint = did_you_mean(key, (field.alias or name for name, field in model.model_fields.items()))
        report.at(quoted(key)[1:-1]).warn(f"is not a field that Corral knows, and is ignored{hint}")


def report_unsupported(job: Job, report: Report) -> None:
    _report_stored(job, report)
    _report_settings(job.meta, report)
    for name, block in (("periodic", job.periodic), ("parameterized", job.parameterized_job)):
        if block is not None:
            _not_yet(report.at(name), "the job is stored but launches nothing")
    if job.region != "global":
        report.at("region").warn(f"Corral has a single region, so the job runs here and not in {quoted(job.region)}")
    for group in job.task_groups:
        _report_group(group, report.inside("group", group.name))


def _report_group(group: Group, report: Report) -> None:
    _report_stored(group, report)
    _report_stored(group.restart_policy, report.at("restart"))
    _report_settings(group.meta, report)
    _report_networks(group.networks, report.at("network"))
    if any(network.m_bits for network in group.networks):
        report.at("network.mbits").warn("has no effect here; bandwidth is reserved only in a task's resources.network")
    _refuse_connect(group.services, report)
    if any(member(volume, "Type") == "csi" for volume in group.volumes.values()):
        report.at("volume.type").refuse("CSI is not supported")
    for name in ("sticky", "migrate"):
        if getattr(group.ephemeral_disk, name):
            _not_yet(
                report.at(f"ephemeral_disk.{name}"),
                "a replacement may go to any node, and keeps the data only on the same one",
            )
    for task in group.tasks:
        _report_task(task, report.inside("task", task.name))


def _report_task(task: Task, report: Report) -> None:
    _report_stored(task, report)
    _report_stored(task.restart_policy, report.at("restart"))
    _report_stored(task.resources, report.at("resources"))
    _report_settings(task.meta, report)
    _report_networks(task.resources.networks, report.at("resources.network"))
    for network in task.resources.networks:
        report.require("resources.network.mbits", network.m_bits, 0)
    _refuse_connect(task.services, report)
    if task.driver not in ("", "raw_exec"):
        report.at("driver").warn(f"{quoted(task.driver)} is not supported yet; the task waits for a node that has it")


def _report_networks(networks: tuple[Network, ...], report: Report) -> None:
    for network in networks:
        _report_stored(network, report)
        if network.mode.startswith("cni/"):
            report.at("mode").refuse("CNI is not supported")
        elif network.mode in ("bridge", "none"):
            report.at("mode").warn(f'"{network.mode}" is not supported yet; tasks use the network of the node')
        elif network.mode not in ("", "host"):
            report.at("mode").refuse(f"{quoted(network.mode)} is not one of host, bridge, none")


def _refuse_connect(services: tuple[Json, ...], report: Report) -> None:
    if any(member(service, "Connect") is not None for service in services):
        report.at("service.connect").refuse("Consul Connect is not supported")


def _report_stored(block: Wire, report: Report) -> None:
    for field, (name, instead) in _STORED_ONLY[type(block)].items():
        if not _is_empty(getattr(block, field)):
            _not_yet(report.at(name), instead)


def _report_settings(meta: dict[str, str], report: Report) -> None:
    for key in meta:
        if key.startswith(SETTING_PREFIX):
            _not_yet(report.at(f"meta.{quoted(key)[1:-1]}"), "it is passed to the task like any other key")


def _not_yet(report: Report, instead: str) -> None:
    report.warn(f"not supported yet; {instead}")


def _is_empty(value: Any) -> bool:
    return all(map(_is_empty, value.values())) if isinstance(value, dict) else not value
