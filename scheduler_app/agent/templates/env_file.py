"""Reads what a template with `env = true` has rendered."""

import json
import re

_LINE = re.compile(r"(?:export\s+)?([A-Za-z_][\w./-]*)\s*=(.*)", re.ASCII | re.DOTALL)
_PIECE = re.compile(r""""((?:[^"\\]|\\.)*)"|'([^']*)'|(\s*#.*)|([^"'#\s]+|\s+)""", re.DOTALL)


def parse_env(content: bytes) -> dict[str, str]:
    """Raises ValueError, which names the line and quotes none of it."""
    variables = {}
    for number, raw in enumerate(content.split(b"\n"), 1):
        try:
            if (line := raw.decode().strip()) and not line.startswith("#"):
                name, value = _assignment(line)
                variables[name] = value
        except ValueError:
            problem = "is not NAME=value, with any quotes closed; toJSON quotes a value"
            raise ValueError(f"line {number} of its output {problem}") from None
    return variables


def _assignment(line: str) -> tuple[str, str]:
    if not (parts := _LINE.fullmatch(line)):
        raise ValueError
    text, position, pieces = parts[2].strip(), 0, []
    while position < len(text):
        if not (piece := _PIECE.match(text, position)):
            raise ValueError
        pieces.append(json.loads(f'"{piece[1]}"', strict=False) if piece[1] else piece[2] or piece[4] or "")
        position = piece.end()
    value = "".join(pieces)
    if b"\0" in value.encode():  # Half of a surrogate pair raises too.
        raise ValueError
    return parts[1], value
