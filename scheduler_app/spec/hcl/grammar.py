"""Parses text with python-hcl2's grammar. Its own loader is not used, as that writes a cache into site-packages."""

import hashlib
import os
import stat
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import lark
from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken
from lark.lark import PostLex

from scheduler_app.spec.errors import quoted
from scheduler_app.spec.hcl.nodes import FatalError, HclError
from scheduler_app.spec.limits import MAX_NESTING, TOO_DEEP

_OPENERS = ("LBRACE", "LPAR", "LSQB", "INTERP_START", "DIRECTIVE_START")
_CLOSERS = ("RBRACE", "RPAR", "RSQB")


@dataclass
class Allowance:
    """The words and symbols that a file may hold, its heredocs included."""

    limit: int
    spent: int = 0

    def spend(self, tokens: int, line: int) -> None:
        self.spent += tokens
        if self.spent > self.limit:
            raise FatalError(line, f"the file holds more than the limit of {self.limit:,} words and symbols")


_allowance: ContextVar[Allowance] = ContextVar("allowance")  # Lark hands nothing of the caller's to its lexer.


def parse_tree(text: str, start: str, allowance: Allowance) -> Tree[Token]:
    _allowance.set(allowance)
    try:
        return _parser().parse(text, start=start)
    except UnexpectedInput as error:
        raise HclError(max(error.line, 1), _describe(error, text)) from None


def _describe(error: UnexpectedInput, text: str) -> str:
    position = error.pos_in_stream or 0
    if text.startswith("<<", position):
        return "the heredoc is never closed: its marker must end this line, and stand alone on a later one"
    if text.startswith("/*", position) or text.startswith("/*", max(position - 1, 0)):
        return "the comment is never closed"
    if isinstance(error, UnexpectedToken) and error.token.type in ("NL_OR_COMMENT", "$END"):
        return "unexpected end of line"
    rest = text[position : position + 30].partition("\n")[0].strip()
    hint = "; text goes in straight double quotes" if rest.startswith(tuple("'\u2018\u201c\u201d")) else ""
    return f"unexpected {quoted(rest)}{hint}"


class _Brackets(PostLex):
    """Enforces the limits as tokens arrive, and drops the newlines that HCL ignores: those inside an expression."""

    always_accept = ("NL_OR_COMMENT",)

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        opened: list[Token] = []
        allowance = _allowance.get()
        for token in stream:
            allowance.spend(1, token.line or 1)
            inside = opened[-1].type if opened else "LBRACE"
            if token.type != "NL_OR_COMMENT":
                _track(opened, token, inside)
            elif inside == "DBLQUOTE":
                raise HclError(token.line or 1, "the quoted text is not closed on this line")
            elif inside != "LBRACE":
                continue
            yield token
        if opened:
            raise HclError(opened[-1].line or 1, f"this {quoted(opened[-1])} is never closed")


def _track(opened: list[Token], token: Token, inside: str) -> None:
    if token.type in _CLOSERS or token.type == inside == "DBLQUOTE":
        del opened[-1:]
    elif token.type == "DBLQUOTE":
        opened.append(token)
    elif token.type == "FOR" and opened and inside == "LBRACE":
        opened[-1] = opened[-1].update(type="FOR")
    elif token.type in _OPENERS:
        opened.append(token)
        if len(opened) > MAX_NESTING:
            raise FatalError(token.line or 1, TOO_DEEP)


@cache
def _parser() -> Lark:
    package = find_spec("hcl2")  # Found, not imported: importing it would double the time that a command takes.
    if package is None or package.origin is None:
        raise ModuleNotFoundError("python-hcl2 is not installed")
    files = (Path(package.origin).with_name("hcl2.lark"), Path(__file__).with_name("amendments.lark"))
    grammar = "\n".join(file.read_text(encoding="utf-8") for file in files)
    digest = hashlib.sha256(f"{grammar}{lark.__version__}{sys.version_info[:2]}".encode()).hexdigest()[:16]
    folder = private_cache_folder()
    tables = str(folder / f"hcl-{digest}.tables") if folder else False
    return Lark(grammar, parser="lalr", start=["start", "heredoc_text"], postlex=_Brackets(), cache=tables)


def private_cache_folder() -> Path | None:
    """Where to keep the parser's tables, which are slow to build. They are a pickle, so it must be ours alone."""
    try:
        folder = (Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "corral").resolve()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        own, parents = folder.stat(), [parent.stat() for parent in folder.parents]
    except (OSError, RuntimeError):
        return None
    is_private = own.st_uid == os.geteuid() and not own.st_mode & 0o077
    return folder if is_private and all(map(_keeps_others_out, parents)) else None


def _keeps_others_out(folder: os.stat_result) -> bool:
    """Whether no other user can swap an entry of the folder."""
    return folder.st_uid in (0, os.geteuid()) and bool(folder.st_mode & stat.S_ISVTX or not folder.st_mode & 0o022)
