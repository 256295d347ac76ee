"""Regular expressions that a request may bring by the dozen, and that are compiled while it waits."""

from typing import Any

import re2

from scheduler_app.spec.errors import quoted

_LONGEST = 2_000
_MOST_BYTES = 2**19  # Compiling takes time in proportion, and RE2 keeps the latest patterns.


def compile_pattern(text: str) -> Any:
    """Raises ValueError."""
    if len(text) > _LONGEST:
        raise ValueError(f"{quoted(text)} is longer than the limit of {_LONGEST:,} characters")
    options = re2.Options()
    options.log_errors, options.max_mem = False, _MOST_BYTES
    try:
        return re2.compile(text, options)
    except (re2.error, UnicodeError) as error:
        if "too large" in str(error):
            raise ValueError(f"{quoted(text)} compiles to more than the limit of {_MOST_BYTES >> 10} KiB") from None
        raise ValueError(f"{quoted(text)} is not a regular expression") from None
