"""Reading the files and NAME=VALUE flags that people hand to a command."""

import sys
from pathlib import Path

from scheduler_app.cli.errors import CliError
from scheduler_app.spec.hcl.source import read_source
from scheduler_app.spec.limits import MAX_FILE_BYTES


def display_name(path: Path) -> str:
    return "<stdin>" if str(path) == "-" else str(path)


def read_text(path: Path) -> str:
    """`-` is standard input."""
    try:
        data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1) if str(path) == "-" else _start_of(path)
    except OSError as error:
        raise CliError(f"Cannot read {display_name(path)}: {error.strerror}.") from None
    return read_source(data, display_name(path))


def _start_of(path: Path) -> bytes:
    """Enough to tell whether it is too large."""
    with path.open("rb") as file:
        return file.read(MAX_FILE_BYTES + 1)


def pairs(texts: list[str], flag: str) -> dict[str, str]:
    found = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise CliError(f'{flag} takes NAME=VALUE, not "{text}".')
        found[name] = value
    return found
