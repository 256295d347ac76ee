"""HCL 2, the language of job files: python-hcl2's grammar, and our own evaluation."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from scheduler_app.spec.hcl.evaluation import Evaluator
from scheduler_app.spec.hcl.nodes import Attribute, Block, Body, Node, errors_of
from scheduler_app.spec.hcl.source import read_source
from scheduler_app.spec.hcl.syntax import parse
from scheduler_app.spec.hcl.variables import DECLARATIONS, declare

__all__ = ["Attribute", "Block", "Body", "parse_document"]


def parse_document(
    source: str | bytes,
    filename: str,
    *,
    variables: Mapping[str, str] | None = None,
    var_files: Iterable[str | bytes] = (),
    on_disk: bool = False,
    room: int = 1,
) -> Body:
    """Evaluate a file. Its variables and locals are used up, and its `dynamic` blocks expanded. Raises SpecError.

    `on_disk` lets it call `file` and the like, beside `filename`. It is never for text that came in a request.
    `room` multiplies the limits on its words and its steps.
    """
    text = read_source(source, filename)
    with errors_of(filename):
        document = parse(text, room)
        declarations: list[Node] = []
        content: list[Node] = []
        for member in document.parts:
            (declarations if member.kind == "block" and member.value[0] in DECLARATIONS else content).append(member)
        evaluator = Evaluator(Path(filename).parent if on_disk else None, room)
        declare(evaluator, declarations, filename, variables or {}, var_files)
        return evaluator.body(replace(document, parts=tuple(content)), {})
