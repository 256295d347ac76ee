"""The difference between two versions of a job."""

from scheduler_app.cli.jobs import Json
from scheduler_app.cli.terminal import out

MARKS = {"Added": ("+", "green"), "Deleted": ("-", "red"), "Edited": ("~", "yellow"), "None": (" ", "")}


def print_diff(diff: Json, title: str, depth: int = 0) -> None:
    _print_line(diff, title + (" (no changes)" if diff["Type"] == "None" else ""), depth)
    # All of a new or deleted job, group or task would be a wall of defaults.
    is_part = "Tasks" in diff or "TaskGroups" in diff or title.startswith("task ")
    if diff["Type"] == "Edited" or not is_part:
        for field in _changed(diff, "Fields"):
            old, new = f'"{field["Old"]}"', f'"{field["New"]}"'
            values = {"Added": new, "Deleted": old, "Edited": f"{old} => {new}"}[field["Type"]]
            _print_line(field, f"{field['Name']}: {values}", depth + 1)
        for block in _changed(diff, "Objects"):
            print_diff(block, block["Name"], depth + 1)
    for key, kind in (("TaskGroups", "group"), ("Tasks", "task")):
        for part in _changed(diff, key):
            print_diff(part, f'{kind} "{part["Name"]}"', depth + 1)


def _changed(diff: Json, key: str) -> list[Json]:
    return [each for each in diff.get(key) or () if each["Type"] != "None"]


def _print_line(diff: Json, text: str, depth: int) -> None:
    mark, style = MARKS[diff["Type"]]
    notes = f" ({', '.join(diff['Annotations'])})" if diff.get("Annotations") else ""
    out.line(f"{mark} {'  ' * depth}{text}{notes}", style)
