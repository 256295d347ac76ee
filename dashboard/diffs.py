"""Diffs of jobs and stacks as flat lines, which a template can loop over."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from scheduler_app.spec.protocol import Difference
from scheduler_app.spec.wire import Json


@dataclass(frozen=True)
class Line:
    change: str  # "Added", "Deleted" or "Edited". A patch also has context, and "Muted" headings.
    depth: int
    name: str
    notes: tuple[str, ...]
    old: str | None = None  # A block has neither.
    new: str | None = None

    @property
    def indent(self) -> str:
        return "  " * self.depth


def diff_lines(diff: Json) -> list[Line]:
    """Empty if nothing changed."""
    return [] if diff["Type"] == "None" else list(_part(diff, f'job "{diff["ID"]}"', 0))


def difference_lines(differences: Iterable[Difference]) -> list[Line]:
    return [Line(_change(each), 0, each.field, (), each.old or None, each.new or None) for each in differences]


def patch_lines(patch: str) -> list[Line]:
    """Of a unified diff."""
    changes = {"+": "Added", "-": "Deleted", "@": "Muted"}
    return [
        Line(changes.get(text[:1], ""), 0, text if text[:1] == "@" else text[1:], ())
        for text in patch.split("\n")
        if text
    ]


def _change(difference: Difference) -> str:
    return "Edited" if bool(difference.old) == bool(difference.new) else "Added" if difference.new else "Deleted"


def _part(diff: Json, name: str, depth: int) -> Iterator[Line]:
    """A job, group or task. All the fields of a new or deleted one would be a wall of defaults."""
    yield Line(diff["Type"], depth, name, _notes(diff))
    if diff["Type"] == "Edited":
        yield from _contents(diff, depth + 1)
    for key, kind in (("TaskGroups", "group"), ("Tasks", "task")):
        for part in _changed(diff, key):
            yield from _part(part, f'{kind} "{part["Name"]}"', depth + 1)


def _contents(diff: Json, depth: int) -> Iterator[Line]:
    for field in _changed(diff, "Fields"):
        old = None if field["Type"] == "Added" else field["Old"]
        new = None if field["Type"] == "Deleted" else field["New"]
        yield Line(field["Type"], depth, field["Name"], _notes(field), old, new)
    for block in _changed(diff, "Objects"):
        yield Line(block["Type"], depth, block["Name"], _notes(block))
        yield from _contents(block, depth + 1)


def _changed(diff: Json, key: str) -> list[Json]:
    return [each for each in diff.get(key) or () if each["Type"] != "None"]


def _notes(diff: Json) -> tuple[str, ...]:
    return tuple(diff.get("Annotations") or ())
