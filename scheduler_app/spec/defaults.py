"""Fills in what a job leaves out, as Nomad's server does."""

from typing import TypeVar

from scheduler_app.spec.job import (
    Group,
    Job,
    JobType,
    Network,
    Port,
    ReschedulePolicy,
    Resources,
    RestartPolicy,
    Task,
    member,
)
from scheduler_app.spec.units import DAY, SECOND
from scheduler_app.spec.wire import Json, Wire

Policy = TypeVar("Policy", bound=Wire)

_SERVICE_RESTART = RestartPolicy()
_BATCH_RESTART = RestartPolicy(attempts=3, interval=DAY)
_RESCHEDULE = {
    JobType.SERVICE: ReschedulePolicy(),
    JobType.BATCH: ReschedulePolicy(
        attempts=1, interval=DAY, delay=5 * SECOND, delay_function="constant", max_delay=0, unlimited=False
    ),
}
# The `nomad` command reads these of any periodic job without checking that they are there.
_PERIODIC = {"Enabled": True, "Spec": "", "SpecType": "cron", "ProhibitOverlap": False, "TimeZone": "UTC"}


class WrittenJob(Job):
    """A job before its defaults. Its own `reschedule` block lives on only in its groups."""

    reschedule: ReschedulePolicy | None = None


def fill_defaults(written: WrittenJob) -> Job:
    fields = {name: getattr(written, name) for name in Job.model_fields}
    for name in ("namespace", "region", "priority", "datacenters", "node_pool"):
        fields[name] = fields[name] or None
    fields["name"] = written.name or written.id
    fields["task_groups"] = tuple(_fill_group(group, written) for group in written.task_groups)
    if written.periodic is not None:
        missing = {key: value for key, value in _PERIODIC.items() if member(written.periodic, key) is None}
        fields["periodic"] = missing | written.periodic
    return Job.model_validate(fields)


def _fill_group(group: Group, job: WrittenJob) -> Group:
    restart = _overlay(_BATCH_RESTART if job.type.runs_to_completion else _SERVICE_RESTART, group.restart_policy)
    reschedule = group.reschedule_policy or job.reschedule  # Left in a system job for validation to refuse.
    if job.type in _RESCHEDULE:
        reschedule = _overlay(_overlay(_RESCHEDULE[job.type], job.reschedule), group.reschedule_policy)
    filled: Json = {
        "restart_policy": restart,
        "reschedule_policy": reschedule,
        "networks": tuple(map(_fill_network, group.networks)),
        "tasks": tuple(_fill_task(task, restart) for task in group.tasks),
    }
    if "count" not in group.model_fields_set and type(least := member(group.scaling or {}, "Min")) is int:
        filled["count"] = least
    return group.model_copy(update=filled)


def _fill_task(task: Task, restart: RestartPolicy) -> Task:
    filled = {
        "restart_policy": _overlay(restart, task.restart_policy),
        "resources": _fill_resources(task.resources),
        "kill_signal": task.kill_signal.upper(),
        "config": _spell_arguments(task.config) if task.driver == "raw_exec" else task.config,
    }
    return task.model_copy(update=filled)


def _fill_resources(resources: Resources) -> Resources:
    cpu = 0 if resources.cores and "cpu" not in resources.model_fields_set else resources.cpu
    return resources.model_copy(update={"cpu": cpu, "networks": tuple(map(_fill_network, resources.networks))})


def _fill_network(network: Network) -> Network:
    static = tuple(_fill_port(port) for port in network.reserved_ports if port.value)
    dynamic = (*network.dynamic_ports, *(port for port in network.reserved_ports if not port.value))
    return network.model_copy(update={"reserved_ports": static, "dynamic_ports": tuple(map(_fill_port, dynamic))})


def _fill_port(port: Port) -> Port:
    return port if port.host_network else port.model_copy(update={"host_network": "default"})


def _spell_arguments(config: Json) -> Json:
    """`args = ["-n", 5, true]` is allowed, and a process takes only text."""
    if not isinstance(config.get("args"), list):
        return config
    return config | {"args": [str(arg).lower() if isinstance(arg, int | float) else arg for arg in config["args"]]}


def _overlay(base: Policy, written: Policy | None) -> Policy:
    if written is None or not written.model_fields_set:
        return base
    return base.model_copy(update={name: getattr(written, name) for name in written.model_fields_set})
