"""Why the server said "Permission denied", which is all that it says."""

import re
from typing import Any

from scheduler_app.cli.target import Target

# From a request's method and path to what a policy must grant for it. The first match counts.
_NEEDS = {
    "GET jobs": 'the capability "list-jobs" in the namespace "{namespace}"',
    "GET (job|evaluation|allocation|deployment|service)": 'the capability "read-job" in the namespace "{namespace}"',
    "PUT job/.*/dispatch$": 'the capability "dispatch-job" in the namespace "{namespace}"',
    "(PUT|DELETE) (job|deployment)": 'the capability "submit-job" in the namespace "{namespace}"',
    "GET stack": 'the capability "read-job" in the namespace "{namespace}"',
    "DELETE stack|PUT stack/.*/pause$": 'the capability "submit-job" in the namespace "{namespace}"',
    "PUT stack": 'the capability "submit-job" in the namespace "{namespace}", and the right to write each of the '
    "stack's variables and host volumes",
    "GET client/fs/logs": 'the capability "read-logs" in the namespace "{namespace}"',
    "GET client/allocation/.*/exec$": 'the capability "alloc-exec" in the namespace "{namespace}", '
    'and "alloc-node-exec" for a raw_exec task',
    "PUT stray": 'the capability "alloc-lifecycle" in the namespace of the stray',
    "GET queues": 'the capability "read-job" in some namespace, or `node {{ policy = "read" }}`',
    "GET node|PUT nodes/drain/plan": '`node {{ policy = "read" }}`',
    "PUT node": '`node {{ policy = "write" }}`',
    "GET agent": '`agent {{ policy = "read" }}`',
    "PUT agent": '`agent {{ policy = "write" }}`',
    "(GET|PUT) operator": '`operator {{ policy = "write" }}`',  # Only a command that goes on to write insists.
}


def explain(target: Target, token: dict[str, Any] | None, request: str, namespace: str) -> str:
    """`token` is the server's record of ours, if it has one. `request` is such as "GET nodes"."""
    if not target.token:
        return f"No token was sent: set CORRAL_TOKEN to one for {target.address}."
    ours = f"The token in {target.token_from}"
    if token is None:
        return f"{ours} is unknown to {target.address}, or has expired. Set CORRAL_TOKEN to a valid one."
    need = next((need for pattern, need in _NEEDS.items() if re.match(pattern, request)), "more rights")
    if token["Type"] == "join":
        holds = "only lets nodes join"
    else:
        holds = f"is valid, but its policies ({', '.join(token['Policies'] or ['none'])}) do not grant that"
    return f"This needs {need.format(namespace=namespace)}. {ours} {holds}."
