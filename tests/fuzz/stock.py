"""Real objects for generated requests to be about. They are on simulated nodes, so no task runs."""

import copy
import hashlib

from tests.harness import QUICKLY_HEALTHY, eventually
from tests.jobs import batch, service
from tests.stack_files import file_resource, job_resource

_SERVED = {
    "Networks": [{"DynamicPorts": [{"Label": "http"}]}],
    "Services": [{"Name": "web", "Provider": "nomad", "PortLabel": "http"}],
}
_WEB = service(group=_SERVED, Update={"Canary": 1, **QUICKLY_HEALTHY}, Meta={"a": "b"}, Priority=50)
_JOBS = (
    batch("asked", ParameterizedJob={"Payload": "optional", "MetaOptional": ["a"]}),
    batch("timed", Periodic={"Enabled": True, "Spec": "0 0 1 1 *", "SpecType": "cron"}),
)
_STACK = {
    "Name": "spare",
    "Jobs": [job_resource("db", service("db"))],
    "Variables": [{"Name": "v", "Path": "stacked", "Items": {"a": "b"}}],
    "Files": [file_resource("f", "f.txt")],
}
_RULES = 'node { policy = "read" }'

_INCOMPRESSIBLE = hashlib.shake_128().hexdigest(3_000)  # Too long for an index of PostgreSQL.
_AWKWARD = {
    int: (-1, 0, 1, 2**15, 2**31 - 1, 2**31, 2**62, 2**63 - 1, 2**63, 2**64 - 1, -(2**63), 10**30),
    str: (
        "",
        "*",
        "\0",
        "a\0",
        "\ud800",
        "\n",
        "é" * 150,
        "\u00b2",
        "%",
        "\U0010ffff",
        "1.2",
        "9" * 30,
        _INCOMPRESSIBLE,
    ),
}


def stock(server):
    """Makes whatever is missing. Returns the real values that each parameter or key can have."""
    for job in (_WEB, *_JOBS):
        server.submit(job)
    server.call("PUT", "stacks", {"Stack": _STACK})
    server.http.put("/v1/stack/spare/release")  # Refused if it is released already.
    server.call("PUT", "namespace/spare", {})
    server.call("PUT", "node/pool/spare", {})
    server.call("PUT", "var/spare", {"Items": {"a": "b"}})
    server.call("PUT", "acl/policy/spare", {"Rules": _RULES})
    token = server.call("PUT", "acl/token", {"Type": "client", "Policies": ["spare"]})
    allocations = _ids(eventually(lambda: server.allocations("web", "running")))
    server.submit(_WEB | {"Meta": {"a": token["AccessorID"]}})  # Its canary keeps a deployment open.
    nodes, evaluations = _ids(server.get("nodes")), _ids(server.get("job/web/evaluations"))
    return {
        "job_id": ["web", "web", "asked", "timed"],
        "name": ["spare", "spare", "spare", "web"],
        "Name": ["spare"],
        "type": ["stdout"],
        "Text": ["web"],
        "Meta": [{"a": "b"}],
        "All": [True],
        "path": ["spare", "spare", "alloc/logs"],
        "namespace": ["default"] * 5 + ["*"],
        "accessor_id": [token["AccessorID"]],
        "run_id": [server.call("PUT", "stacks/plan", {"Stack": _STACK})["ID"]],
        "deployment_id": _ids([eventually(lambda: server.get("job/web/deployment"))]),
        "worker_id": [worker["id"] for worker in server.get("agent/schedulers")["schedulers"]],
        "filter": ['ID != ""', "Name is empty"],
        "allocation_id": allocations,
        "evaluation_id": evaluations,
        "node_id": nodes,
        "Job": [_WEB, _WEB, *_JOBS],
        "Stack": [_STACK],
        "JobHCL": ['job "j" {}'],
        "Rules": [_RULES],
        "Items": [{"a": "b"}],
        "Target": [{"Group": "g"}],
        "Type": ["client", "management", "join"],
        "Policies": [["spare"]],
        "Context": ["all", "jobs", "allocs"],
        "Eligibility": ["eligible"],
        "Signal": ["SIGHUP"],
        "EvalIDs": [evaluations],
        "NodeIDs": [nodes],
        "HealthyAllocationIDs": [allocations],
        "enabled_schedulers": [["service", "batch", "system", "sysbatch", "_core"]],
        "num_schedulers": [2],
        **{key: ["main"] for key in ("task", "Task", "TaskName")},
        **{key: [0, 1] for key in ("number", "version", "Version", "JobVersion", "Count")},
    }


def spoiled(random, value):
    """A copy with one leaf replaced by a value that databases take badly."""
    if isinstance(value, dict | list) and value:
        value, key = copy.copy(value), random.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = spoiled(random, value[key])
        return value
    return random.choice(_AWKWARD.get(type(value)) or random.choice(list(_AWKWARD.values())))


def _ids(objects):
    return sorted(each["ID"] for each in objects)
