"""The functions that only compute. As in Go, a piped value is the last argument."""

import base64
import hashlib
import hmac
import json
import math
import re
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import re2

from scheduler_app.spec.patterns import QUIET

Function: TypeAlias = Callable[..., object]

_FLAGS = dict.fromkeys(("1", "t", "true"), True) | dict.fromkeys(("", "0", "f", "false"), False)


class TemplateError(ValueError):
    """Its message quotes nothing that the template has read."""


def _divide(by: Any, value: Any) -> Any:
    if isinstance(by, int) and isinstance(value, int):
        return abs(value) // abs(by) * (1 if (value < 0) == (by < 0) else -1)  # Towards zero.
    return value / by


def _loop(first: int, second: int | None = None) -> list[int]:
    return list(range(first) if second is None else range(first, second))


def _indent(width: int, text: str) -> str:
    return "\n".join(line and " " * width + line for line in text.split("\n"))


def _split(separator: str, text: str) -> list[str]:
    text = text.strip()
    return text.split(separator) if text and separator else list(text)


def _split_to_map(between_pairs: str, within_pair: str, text: str) -> dict[str, str]:
    return dict(pair.split(within_pair, 1) for pair in _split(between_pairs, text) if within_pair in pair)


def _replace_matches(pattern: str, replacement: str, text: str) -> str:
    def replace(match: Any) -> str:
        groups = {str(number): each for number, each in enumerate((match[0], *match.groups()))} | match.groupdict()
        return re.sub(
            r"\$(?:\$|\{(\w+)\}|(\w+))",
            lambda name: "$" if name[0] == "$$" else groups.get(name[1] or name[2]) or "",
            replacement,
        )

    return str(re2.sub(pattern, replace, text, options=QUIET))


def _json(*, indent: int | None, escape_html: bool) -> Function:
    def encode(value: object) -> str:
        separators = (",", ": " if indent else ":")
        text = json.dumps(value, indent=indent, separators=separators, sort_keys=True, ensure_ascii=False)
        return re.sub("[<>&]", lambda each: f"\\u{ord(each[0]):04x}", text) if escape_html else text

    return encode


def _timestamp(layout: str = "") -> str:
    if layout not in ("", "unix"):
        raise TemplateError('timestamp takes no layout but "unix"; use sprig_date')
    return str(int(time.time())) if layout else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def _by_tag(services: Iterable[Mapping[str, Any]]) -> dict[str, list[Mapping[str, Any]]]:
    groups: dict[str, list[Mapping[str, Any]]] = {}
    for service in services:
        for tag in service["Tags"]:
            groups.setdefault(tag, []).append(service)
    return groups


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _text(data: bytes) -> str:
    """What is not UTF-8 comes out again as it was."""
    return data.decode(errors="surrogateescape")


HELPERS: dict[str, Function] = {
    "add": lambda amount, value: value - -amount,  # Unlike `+`, this refuses text.
    "subtract": lambda amount, value: value - amount,
    "multiply": lambda factor, value: +value * +factor,
    "divide": _divide,
    "modulo": lambda by, value: int(math.copysign(abs(value) % abs(by), value)),
    "minimum": lambda one, other: min(+one, +other),
    "maximum": lambda one, other: max(+one, +other),
    "loop": _loop,
    "parseBool": lambda text: _FLAGS[text.lower()],
    "parseFloat": lambda text: float(text or 0),
    "parseInt": lambda text: int(text or 0),
    "parseUint": lambda text: int(text.replace("-", "?") or 0),
    "parseJSON": lambda text: json.loads(text or "{}"),
    "toJSON": _json(indent=None, escape_html=True),
    "toJSONPretty": _json(indent=2, escape_html=True),
    "toUnescapedJSON": _json(indent=None, escape_html=False),
    "toUnescapedJSONPretty": _json(indent=2, escape_html=False),
    "base64Decode": lambda text: _text(base64.b64decode(re.sub("[\r\n]", "", text), validate=True)),
    "base64Encode": lambda text: base64.b64encode(_bytes(text)).decode(),
    "base64URLDecode": lambda text: _text(base64.b64decode(re.sub("[\r\n]", "", text), b"-_", validate=True)),
    "base64URLEncode": lambda text: base64.urlsafe_b64encode(_bytes(text)).decode(),
    "md5sum": lambda text: hashlib.md5(_bytes(text)).hexdigest(),
    "sha256Hex": lambda text: hashlib.sha256(_bytes(text)).hexdigest(),
    "hmacSHA256Hex": lambda text, key: hmac.new(_bytes(key), _bytes(text), "sha256").hexdigest(),
    "toLower": lambda text: text.lower(),
    "toUpper": lambda text: text.upper(),
    "toTitle": lambda text: re.sub(r"\b\w", lambda first: first[0].upper(), text),
    "trim": lambda letters, text: text.strip(letters),
    "trimPrefix": lambda prefix, text: text.removeprefix(prefix),
    "trimSuffix": lambda suffix, text: text.removesuffix(suffix),
    "trimSpace": lambda text: text.strip(),
    "indent": _indent,
    "join": lambda separator, texts: separator.join(texts),
    "split": _split,
    "splitToMap": _split_to_map,
    "replaceAll": lambda old, new, text: text.replace(old, new),
    "regexMatch": lambda pattern, text: bool(re2.search(pattern, text, options=QUIET)),
    "regexReplaceAll": _replace_matches,
    "contains": lambda item, items: item in items,
    "in": lambda items, item: item in items,
    "containsAll": lambda wanted, items: all(each in items for each in wanted),
    "containsAny": lambda wanted, items: any(each in items for each in wanted),
    "containsNone": lambda wanted, items: not any(each in items for each in wanted),
    "containsNotAll": lambda wanted, items: not all(each in items for each in wanted),
    "byTag": _by_tag,
    "timestamp": _timestamp,
}
