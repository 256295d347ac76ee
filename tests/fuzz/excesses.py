"""Requests that pass a limit, or that are small and would expand past one."""

import itertools
import select
import socket
from http.client import HTTPResponse
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import orjson

from tests.jobs import service

MIB = 2**20


class Excess(NamedTuple):
    refusal: str  # What the reply must say.
    path: str
    body: bytes | None = None  # A GET has none.
    chunked: bool = False
    endless: bool = False  # The body is repeated until the server replies.


def send(server, excess):
    """The status and the text of the reply. It is looked for while sending, which HTTP clients do not do."""
    address = urlsplit(server.address)
    chunked, body = excess.chunked or excess.endless, excess.body or b""
    head = f"{'PUT' if excess.body else 'GET'} /v1/{excess.path} HTTP/1.1\r\nHost: {address.netloc}\r\n"
    framing = "Transfer-Encoding: chunked" if chunked else f"Content-Length: {len(body)}"
    pieces = [body[start : start + 2**16] for start in range(0, len(body), 2**16)]
    with socket.create_connection((address.hostname, address.port), timeout=120) as connection:
        connection.sendall(f"{head}X-Nomad-Token: {server.token}\r\n{framing}\r\n\r\n".encode())
        for piece in itertools.cycle(pieces) if excess.endless else (*pieces, b""):
            if select.select([connection], [], [], 0)[0]:
                break
            connection.sendall(b"%x\r\n%b\r\n" % (len(piece), piece) if chunked else piece)
        with HTTPResponse(connection) as response:
            response.begin()
            return response.status, response.read().decode()


def _json(refusal, path, **body):
    return Excess(refusal, path, orjson.dumps(body))


def _file(refusal, text):
    return _json(refusal, "jobs/parse", JobHCL=text)


def _expression(refusal, text, **local_values):
    definitions = "".join(f"{name} = {value}\n" for name, value in local_values.items())
    return _file(refusal, f'locals {{\n{definitions}}}\njob "j" {{\nmeta {{\na = {text}\n}}\n}}\n')


def _looped(refusal, text, **local_values):
    return _expression(refusal, f"[for i in range(1024) : [for j in range(1024) : {text}]]", **local_values)


def _policy(refusal, rules):
    return _json(refusal, "acl/policy/big", Name="big", Rules=rules)


def _filter(refusal, text):
    return Excess(refusal, f"jobs?{urlencode({'filter': text})}")


def _nested(depth):
    return b"[" * depth + b"]" * depth


def _job_with(value):
    return orjson.dumps({"Job": service(Meta="HERE")}).replace(b'"HERE"', value)


_TOO_BIG = orjson.dumps({"Job": service(Meta={"a": "a" * 5 * MIB})})
_SIZE, _DEPTH, _STEPS, _BUILT = "limit of 5 MiB", "limit of 64", " steps", "the limit of"
_DOUBLINGS = {"a0": '"aaaaaaaa"'} | {f"a{n + 1}": f'"${{local.a{n}}}${{local.a{n}}}"' for n in range(60)}
_FORKS = {"a0": "[1]"} | {f"a{n + 1}": f"[local.a{n}, local.a{n}]" for n in range(60)}
_DYNAMIC = 'dynamic "%s" {\nfor_each = range(1024)\nlabels = ["a"]\ncontent {\n%s\n}\n}'
_KEYS = [f"Key{number}" for number in range(49_000)]
_GROUPS = [service(count=1 if n else 100_001, group={"Name": f"g{n}"})["TaskGroups"][0] for n in range(8_000)][::-1]
_WIDE = 'format("%999s", "")'
_LONG = f'replace({_WIDE}, " ", "aaaaaaaa")'

EXCESSES = {
    "request size": Excess(_SIZE, "jobs", _TOO_BIG),
    "request size, chunked": Excess(_SIZE, "jobs", _TOO_BIG, chunked=True),
    "request size, endless": Excess(_SIZE, "jobs", b" " * MIB, endless=True),
    "job file size": _file(_SIZE, "#" * (5 * MIB + 1)),
    "job file of many words": _expression("words and symbols", "[" + "1," * 2 * MIB + "]"),
    "job file of many blocks": _file("words and symbols", "a {}\n" * 800_000),
    "job file of many comments": _file("unexpected", "/**/" * MIB + "?"),
    "job file of many heredocs": _file("words and symbols", ("a {\nb = <<A\n${" + "#\n" * 20_000 + "1}\nA\n}\n") * 70),
    "job file of open comments": _file("never closed", "/* " * MIB),
    "job file of open heredocs": _file("never closed", "a = <<A\n" * 500_000),
    "nesting in a job": Excess(_DEPTH, "jobs", _job_with(_nested(65))),
    "nesting in a job, 2 million": Excess(_DEPTH, "jobs", _job_with(_nested(2 * MIB))),
    "nesting in a stack": Excess(_DEPTH, "stacks", b'{"Stack": {"Name": "s", "Jobs": %b}}' % _nested(65)),
    "nesting in an unknown key": Excess(_DEPTH, "var/deep", b'{"Items": {"a": "b"}, "X": %b}' % _nested(65)),
    "nesting in a JSON job file": _file(_DEPTH, _job_with(_nested(65)).decode()),
    "nesting of HCL blocks": _file(_DEPTH, "a {\n" * 65 + "}\n" * 65),
    "nesting of HCL lists, 2 million": _expression(_DEPTH, _nested(2 * MIB).decode()),
    "nesting in a policy": _policy(_DEPTH, "a {" * 65 + "}" * 65),
    "nesting in a filter, of not": _filter(_DEPTH, "not " * 65 + "ID == a"),
    "nesting in a filter, of brackets": _filter(_DEPTH, "(" * 65 + "ID == a" + ")" * 65),
    "many lists in JSON": Excess("limit of", "jobs", _job_with(b"[" + b"[]," * MIB + b"[]]")),
    "many wrong values in a job": Excess(
        "datacenters", "jobs", _job_with(b'{},"Datacenters":[' + b"[]," * 40_000 + b"1]")
    ),
    "many numbers in JSON": Excess("limit of", "stack/s/deploy", b'{"Resources": [' + b"1," * 2 * MIB + b"1]}"),
    "many wrong values in a body": _json("Resources.0", "stack/s/deploy", Resources=[1] * 50_000),
    "many unknown keys in a job": _json("1,000 ignored", "jobs", Job=service(**dict.fromkeys(_KEYS, 1))),
    "many values in a job": _json("500,000 values", "jobs", Job=service(Meta=[[1] * 50_000] * 10)),
    "policy of many words": _policy("words and symbols", "a = [" + "1," * 2 * MIB + "]"),
    "policy of open comments": _policy("policy:1", "/* " * MIB),
    "filter length": _filter("limit of 2,000", "ID == a or " * 200 + "ID == a"),
    "count": _json("100,000", "jobs", Job=service(count=100_001)),
    "count in the last of many groups": _json("100,000", "jobs", Job=service(TaskGroups=_GROUPS)),
    "variable size": _json("limit of 64 KiB", "var/big", Items={"a": "a" * 2**16}),
    "for within for": _looped(_STEPS, "1"),
    "for over arithmetic": _looped(_STEPS, "i * j / 7"),
    "for over failures": _looped(_STEPS, "can(cidrhost(1, 2))"),
    "for over networks": _looped(_STEPS, 'cidrsubnet("fd00::/8", 32, j)'),
    "for over ranges": _looped(_BUILT, "length(range(1024))"),
    "for over a large list": _looped(_BUILT, "distinct(local.a)", a="setproduct(range(200), range(200))"),
    "for over a long text": _looped(_BUILT, "strlen(title(local.a))", a=f'replace({_WIDE}, " ", "a a a a ")'),
    "for in a template": _expression(_STEPS, '"' + "%{ for i in range(1024) }" * 3 + "%{ endfor }" * 3 + '"'),
    "range": _expression("limit of 1,024", "range(1000000000000)"),
    "format width": _expression("is not supported", 'format("%999999999d", 1)'),
    "formatlist width": _looped(_BUILT, 'formatlist("%999d", range(1024))'),
    "indent": _expression(_SIZE, 'indent(1000000000000, "a\\nb")'),
    "replace": _expression(_SIZE, f'replace({_LONG}, "a", {_LONG})'),
    "setproduct": _expression(_SIZE, "setproduct(range(1024), range(1024), range(1024))"),
    "text that doubles": _expression("limit of 20 MiB", "local.a60", **_DOUBLINGS),
    "list that doubles": _expression(_BUILT, "local.a60", **_FORKS),
    "dynamic within dynamic": _file(_STEPS, 'job "j" {\n%s\n}' % (_DYNAMIC % ("group", _DYNAMIC % ("task", "")))),
    "regex repeats": _expression("regular expression", 'regex_replace("a", "((a{1000}){1000}){1000}", "")'),
    "regex in a loop": _looped(_STEPS, 'regex_replace(local.a, "(a*)*b|a", "")', a=_LONG),
    "regex that is large": _looped(_BUILT, 'regex_replace("a", "\\\\pL{${100 + j}}", "")'),
    "regex groups": _looped(_BUILT, 'regex_replace(local.a, "(b)?", local.b)', a=_LONG, b='"' + "$1" * 300 + '"'),
    "regexes in a filter": _filter("limit of 512 KiB", " or ".join(f"ID matches `\\pL{{{n}}}`" for n in range(80))),
    "regex in a filter": _filter("regular expression", 'ID matches "((a{1000}){1000}){1000}"'),
}
