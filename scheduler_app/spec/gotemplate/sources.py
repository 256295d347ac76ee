"""The functions that read: variables, services, the task's environment and its files."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import gotpl

from scheduler_app.spec.errors import did_you_mean, quoted
from scheduler_app.spec.gotemplate.helpers import Function, TemplateError
from scheduler_app.spec.watches import MAX_NAME, MAX_QUERIES, Answer, Endpoint, Kind, Query, rendezvous

_TOP_LEVEL = "nomad/jobs"  # The variable that holds the Consul keys with no slash. Every task may read it.
_SERVICE = re.compile(r"(?:(?P<tag>[^|]+)\.)?(?P<name>[^.@~|]+)(?:@(?P<dc>[^~|]+))?(?:~[^|]*)?(?:\|(?P<status>.*))?")


class _Text(str):
    """It prints as text, and has fields too."""

    fields: Mapping[str, str]

    def __gotemplate_lookup__(self, name: str) -> str:
        return self.fields[name]


def _text(text: str, **fields: str) -> _Text:
    made = _Text(text)
    made.fields = fields | {"String": text}
    return made


def _item(key: str, value: str) -> _Text:
    return _text(value, Key=key, Value=value)


@gotpl.TypedMap.register  # So that `index` gives its `zero`.
class _Texts(dict[str, _Text]):
    """What is missing reads as empty, and never as Go's `<no value>`."""

    zero = _item("", "")

    def __init__(self, items: Mapping[str, str], *, strict: bool) -> None:
        super().__init__((key, _item(key, items[key])) for key in sorted(items))
        self._strict = strict

    def __gotemplate_lookup__(self, name: str) -> object:
        return self[name] if self._strict else self.get(name, self.zero)


class _Service(dict[str, Any]):
    def __gotemplate_lookup__(self, name: str) -> object:
        if name not in self:
            problem = TemplateError(f"a service has no field {quoted(name)}{did_you_mean(name, self)}")
            raise gotpl.TemplateExecutionError("") from problem  # Only this kind is given its line.
        return self[name]


class _Items(_Texts):
    def __init__(self, items: Mapping[str, str], metadata: Mapping[str, str], *, strict: bool) -> None:
        super().__init__(items, strict=strict)
        self._metadata = dict(metadata)

    def __gotemplate_lookup__(self, name: str) -> object:
        methods = {
            "Keys": list(self),
            "Values": list(self.values()),
            "Tuples": [{"K": key, "V": item} for key, item in self.items()],
            "ItemsMap": dict(self),
            "Metadata": self._metadata,
            "Parent": self._metadata | {"Items": dict(self)},
        }
        return methods[name] if name in methods else super().__gotemplate_lookup__(name)


def _no_file(path: str) -> str:
    raise TemplateError("there is no such file")


@dataclass
class Sources:
    """What one rendering can read. What it cannot have yet reads as empty, so that one pass finds all that it needs."""

    answers: Mapping[Query, Answer] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    read_file: Callable[[str], str] = _no_file
    strict: bool = False  # A missing item is an error.
    asked: dict[Query, None] = field(default_factory=dict)  # An ordered set.
    missing: dict[Query, str] = field(default_factory=dict)  # What it must wait for: the item's key, if it is one.

    def functions(self) -> dict[str, Function]:
        return {
            "env": lambda name: self.environment.get(name, ""),
            "envOrDefault": lambda name, default: self.environment.get(name, default),
            "mustEnv": self._must_env,
            "file": lambda path: self.read_file(path),
            "scratch": _Scratch().itself,
            "nomadVar": self._variable,
            "nomadVarExists": lambda path: self._ask("variable", path.strip("/")).items is not None,
            "nomadVarList": self._variables,
            "nomadVarListSafe": lambda prefix="": self._variables(prefix, needed=True),
            "nomadService": self._nomad_service,
            "nomadServices": self._services,
            "key": lambda key: self._key(key, needed=True) or "",
            "keyExists": lambda key: self._key(key) is not None,
            "keyOrDefault": lambda key, default: self._key(key) or default,
            "ls": self._ls,
            "safeLs": lambda path: self._ls(path, needed=True),
            "tree": self._tree,
            "safeTree": lambda path: self._tree(path, needed=True),
            "service": self._consul_service,
            "services": self._services,
        }

    def _ask(self, kind: Kind, name: str = "") -> Answer:
        if len(name) > MAX_NAME or not name.isprintable():
            raise TemplateError(f"a path or name must be printable, and at most {MAX_NAME} characters long")
        query = Query(kind=kind, name=str(name))
        if query not in self.asked and len(self.asked) == MAX_QUERIES:
            raise TemplateError(f"it reads more than the limit of {MAX_QUERIES} variables and services")
        self.asked[query] = None
        return self.answers.get(query) or Answer(query=query)

    def _must_env(self, name: str) -> str:
        if not self.environment.get(name):
            raise TemplateError("the variable that mustEnv names is empty")
        return self.environment[name]

    def _variable(self, path: str) -> _Items:
        answer = self._ask("variable", path.strip("/"))
        if answer.items is None:
            self.missing[answer.query] = ""
        metadata = {"Path": answer.query.name.partition("@")[0], "Namespace": answer.namespace}
        return _Items(answer.items or {}, metadata, strict=self.strict and answer.items is not None)

    def _variables(self, prefix: str = "", needed: bool = False) -> list[_Text]:
        answer = self._ask("variables", prefix.lstrip("/"))
        if needed and not answer.paths:
            self.missing[answer.query] = ""
        return [_text(path, Path=path, Namespace=answer.namespace) for path in answer.paths]

    def _key(self, key: str, *, needed: bool = False) -> str | None:
        path, _, item = _consul_path(key).rpartition("/")
        answer = self._ask("variable", path or _TOP_LEVEL)
        value = (answer.items or {}).get(item)
        if needed and value is None:
            self.missing[answer.query] = item
        return value

    def _ls(self, path: str, *, needed: bool = False) -> list[dict[str, str]]:
        path = _consul_path(path)
        answer = self._ask("variable", path or _TOP_LEVEL)
        if needed and answer.items is None:
            self.missing[answer.query] = ""
        items = sorted((answer.items or {}).items())
        return [{"Key": key, "Path": f"{path}/{key}".lstrip("/"), "Value": value} for key, value in items]

    def _tree(self, path: str, *, needed: bool = False) -> list[dict[str, str]]:
        path = _consul_path(path)
        answer, inside = self._ask("variables", path), f"{path}/".lstrip("/")
        below = [each for each in answer.paths if f"{each}/".startswith(inside)]
        if needed and not below:
            self.missing[answer.query] = ""
        pairs = [pair | {"Key": pair["Path"].removeprefix(inside)} for each in below for pair in self._ls(each)]
        return sorted(pairs, key=lambda pair: pair["Key"])

    def _services(self, _datacenter: str = "") -> list[dict[str, Any]]:
        return [{"Name": name, "Tags": list(tags)} for name, tags in self._ask("services").catalog.items()]

    def _nomad_service(self, *arguments: Any) -> list[dict[str, Any]]:
        if len(arguments) not in (1, 3):
            raise TemplateError("nomadService takes a name, or a count, a key and a name")
        found, _ = self._endpoints(arguments[-1])
        if len(arguments) == 3:
            count, key, _ = arguments
            found = sorted(found, key=lambda each: rendezvous(key, each.id))[: max(0, count)]
        return [_shape(each, each.node_id, strict=self.strict) for each in found]

    def _consul_service(self, name: str, status: str = "") -> list[dict[str, Any]]:
        found, inline = self._endpoints(name)
        wanted = {each.strip() for each in (status or inline or "passing").split(",")}
        return [_shape(each, each.node_name, strict=self.strict) for each in found if wanted & {"any", each.status}]

    def _endpoints(self, name: str) -> tuple[list[Endpoint], str]:
        if not (parts := _SERVICE.fullmatch(name)):
            raise TemplateError('a service is named as "name" or "tag.name"')
        found = self._ask("service", parts["name"]).endpoints
        kept = [each for each in found if parts["tag"] in (None, *each.tags) and parts["dc"] in (None, each.datacenter)]
        return kept, parts["status"] or ""


class _Scratch:
    """Values that one rendering keeps for itself."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def itself(self) -> "_Scratch":
        return self

    def __gotemplate_lookup__(self, name: str) -> Function:
        methods: dict[str, Function] = {"Key": self._has, "Get": self._get, "MapValues": self._map_values}
        methods |= {"Set": self._set, "SetX": self._set_once, "MapSet": self._map_set, "MapSetX": self._map_set_once}
        return methods[name]

    def _has(self, key: str) -> bool:
        return key in self._values

    def _get(self, key: str) -> object:
        return self._values.get(key)

    def _map_values(self, key: str) -> list[object]:
        return [value for _, value in sorted(self._values.get(key, {}).items())]

    def _set(self, key: str, value: object) -> str:
        self._values[key] = value
        return ""

    def _set_once(self, key: str, value: object) -> str:
        return self._set(key, self._values.get(key, value))

    def _map_set(self, key: str, inner: str, value: object) -> str:
        return self._set(key, self._values.get(key, {}) | {inner: value})

    def _map_set_once(self, key: str, inner: str, value: object) -> str:
        return self._set(key, {inner: value} | self._values.get(key, {}))


def _consul_path(path: str) -> str:
    """After an `@`, Consul names a datacenter. Variables belong to none."""
    return path.partition("@")[0].strip("/")


def _shape(endpoint: Endpoint, node: str, *, strict: bool) -> dict[str, Any]:
    fields = {
        "ID": endpoint.id,
        "Name": endpoint.name,
        "Address": endpoint.address,
        "Port": endpoint.port,
        "Tags": list(endpoint.tags),
        "ServiceMeta": _Texts(endpoint.meta, strict=strict),
        "Status": endpoint.status,
        "Node": node,
        "NodeID": endpoint.node_id,
        "NodeAddress": endpoint.address,
        "Datacenter": endpoint.datacenter,
        "JobID": endpoint.job_id,
        "AllocID": endpoint.allocation_id,
    }
    return _Service(fields)
