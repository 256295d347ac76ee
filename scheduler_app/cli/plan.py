"""`corral plan`."""

from scheduler_app.cli import evictions, jobs
from scheduler_app.cli.client import Client
from scheduler_app.cli.errors import CliError
from scheduler_app.cli.jobs import Json
from scheduler_app.cli.run import print_shortfalls, print_warnings
from scheduler_app.cli.source import JobSource
from scheduler_app.cli.terminal import out

_MARKS = {"Added": ("+", "green"), "Deleted": ("-", "red"), "Edited": ("~", "yellow"), "None": (" ", "")}
_UPDATES = {
    "Place": "to create",
    "DestructiveUpdate": "to replace",
    "Migrate": "to move",
    "Stop": "to stop",
    "Canary": "to try as canaries",
    "InPlaceUpdate": "to update in place",
    "Ignore": "unchanged",
}
_DISRUPTIVE = _UPDATES.keys() - {"InPlaceUpdate", "Ignore"}


def plan(client: Client, source: JobSource) -> int:
    """As in Nomad, the exit code is 1 if allocations would be created or stopped."""
    if not source.id:
        raise CliError("The job has no ID.")
    reply = client.put(jobs.job_path(source.id, "plan"), {"Job": source.job, "Diff": True})
    print_warnings(reply)
    _print_diff(reply["Diff"], f'job "{source.id}"', 0)
    out.line()
    updates = reply["Annotations"]["DesiredTGUpdates"] or {}
    for group, counts in updates.items():
        changes = ", ".join(f"{counts[key]:,} {words}" for key, words in _UPDATES.items() if counts.get(key))
        out.line(f'Group "{group}": {changes or "nothing to do"}.')
    evictions.print_planned(reply["Annotations"])
    if launch := reply["NextPeriodicLaunch"]:
        out.line(f"Its next launch would be at {launch[:19].replace('T', ' ')} UTC.")
    changed = any(counts.get(key) for counts in updates.values() for key in _DISRUPTIVE)
    if failures := reply["FailedTGAllocs"]:
        print_shortfalls(failures)
    else:
        out.line("Everything can be placed." if changed else "Nothing would be started or stopped.", "green")
    return 1 if changed else 0


def _print_diff(diff: Json, title: str, depth: int) -> None:
    _print_line(diff, title + (" (no changes)" if diff["Type"] == "None" else ""), depth)
    # All of a new or deleted job, group or task would be a wall of defaults.
    is_part = "Tasks" in diff or "TaskGroups" in diff or title.startswith("task ")
    if diff["Type"] == "Edited" or not is_part:
        for field in _changed(diff, "Fields"):
            old, new = f'"{field["Old"]}"', f'"{field["New"]}"'
            values = {"Added": new, "Deleted": old, "Edited": f"{old} => {new}"}[field["Type"]]
            _print_line(field, f"{field['Name']}: {values}", depth + 1)
        for block in _changed(diff, "Objects"):
            _print_diff(block, block["Name"], depth + 1)
    for key, kind in (("TaskGroups", "group"), ("Tasks", "task")):
        for part in _changed(diff, key):
            _print_diff(part, f'{kind} "{part["Name"]}"', depth + 1)


def _changed(diff: Json, key: str) -> list[Json]:
    return [each for each in diff.get(key) or () if each["Type"] != "None"]


def _print_line(diff: Json, text: str, depth: int) -> None:
    mark, style = _MARKS[diff["Type"]]
    notes = f" ({', '.join(diff['Annotations'])})" if diff.get("Annotations") else ""
    out.line(f"{mark} {'  ' * depth}{text}{notes}", style)
