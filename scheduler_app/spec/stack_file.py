"""Reads a stack file. The files that it names are read by the caller, and come out inlined."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from scheduler_app.spec.errors import SpecError
from scheduler_app.spec.hcl import parse_document
from scheduler_app.spec.hcl.nodes import errors_of
from scheduler_app.spec.hcl.source import read_json, read_source
from scheduler_app.spec.job_blocks import decode_one
from scheduler_app.spec.job_schema import DURATION, FLAG, MAP, TEXT, TEXTS, Key, Nested, Schema
from scheduler_app.spec.jobfile import parse_job_file
from scheduler_app.spec.wire import Json

_NEEDED = replace(TEXT, required=True)
_ON_NODES = {"node": TEXT, "node_pool": TEXT, "volume": _NEEDED, "path": _NEEDED, "mode": TEXT}


def _resource(field: str, **keys: Key) -> Nested:
    common = {"requires": TEXTS, "on_remove": TEXT, "drift": TEXT, "timeout": DURATION}
    return Nested(Schema({**common, **keys}), field, many=True, label="Name")


_STACK = Schema(
    {
        "namespace": TEXT,
        "auto_release": FLAG,
        **dict.fromkeys(("settle", "retry_every", "repair_every"), DURATION),
        "job": _resource("Jobs", source=_NEEDED, vars=MAP, on_change=TEXT),
        "variable": _resource("Variables", path=_NEEDED, items=replace(MAP, required=True)),
        "file": _resource("Files", **_ON_NODES, content=TEXT, source=TEXT),
        "directory": _resource("Directories", **_ON_NODES),
    }
)


def parse_stack_file(
    source: str | bytes,
    read_file: Callable[[str], bytes],
    *,
    filename: str = "stack",
    variables: Mapping[str, str] | None = None,
    var_files: Iterable[str | bytes] = (),
) -> Json:
    """The stack as the API takes it. `read_file` gets each `source` as it is written. Raises SpecError."""
    text = read_source(source, filename)
    if text.lstrip().startswith("{"):
        with errors_of(filename):
            document: Json = read_json(text)
        inner = document.get("Stack")
        return inner if isinstance(inner, dict) else document
    body = parse_document(source, filename, variables=variables, var_files=var_files, on_disk=True)
    stack = decode_one(body, filename, "stack", _STACK)
    stack["Name"] = stack.pop("Label")
    for job in stack["Jobs"] or ():
        name = job.pop("Source") or ""
        job["Job"] = parse_job_file(read_file(name), filename=name, variables=job.pop("Vars"), on_disk=True)
    for file in stack["Files"] or ():
        if (name := file.pop("Source")) is None:
            continue
        if file["Content"] is not None:
            raise SpecError(f'{filename}: file "{file["Name"]}": needs either content or source, not both')
        try:
            file["Content"] = read_file(name).decode()
        except UnicodeDecodeError:
            raise SpecError(f"{name}: is not UTF-8 text") from None
    return stack
