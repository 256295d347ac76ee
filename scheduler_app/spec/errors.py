"""How bad input is reported."""

from collections.abc import Iterable
from difflib import get_close_matches

_LONGEST_QUOTE = 80


class SpecError(ValueError):
    """Input that cannot be accepted. Each problem names its field, or its file and line."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


def quoted(text: str) -> str:
    """Untrusted text, made short and harmless enough for a message."""
    shown = text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."
    if not shown.isprintable():
        shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in shown)
    return f'"{shown}"'


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A hint to end a message with, or nothing when no choice is close."""
    close = get_close_matches(word[:_LONGEST_QUOTE], list(choices), n=1, cutoff=0.7)
    return f"; did you mean {quoted(close[0])}?" if close else ""
