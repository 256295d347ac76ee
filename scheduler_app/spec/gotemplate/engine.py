"""Checks and renders a template. `gotpl` does the work."""

import re
from collections.abc import Mapping
from functools import cache, lru_cache

import gotpl
from gotpl.funcs import sprig

from scheduler_app.spec.errors import did_you_mean, quoted
from scheduler_app.spec.gotemplate.helpers import HELPERS, Function, TemplateError
from scheduler_app.spec.gotemplate.sources import Sources
from scheduler_app.spec.limits import MAX_RENDERED_BYTES

_VAULT = ("secret", "secrets", "pkiCert")
_CONNECT = ("connect", "caLeaf", "caRoots")
_REFUSED = dict.fromkeys(_VAULT, "Vault") | dict.fromkeys(_CONNECT, "Consul Connect")
# Nomad has these. A template may name one, and fails if it gets to call it.
_ABSENT = """byKey byMeta datacenters executeTemplate explode explodeMap exportedServices importedServices mergeMap
    mergeMapWithOverride node nodes parseYAML partitions peerings plugin sockaddr toTOML toYAML writeToFile"""
_SPRIG_LEFT_OUT = ("env", "expandenv", "getHostByName")  # They would read the node, not the task.
_BUDGET = gotpl.ExecutionBudget(max_output_chars=MAX_RENDERED_BYTES, max_template_depth=100)
_TIME_METHODS = ("Format", "Unix", "UTC", "Year", "Month", "Day", "Hour", "Minute", "Second")
_SCRATCH = re.compile(r"""("(?>[^"\\]|\\.)*+"?|`[^`]*+`?)|(?<![\w.$])scratch(?=\.)""")
_UNDEFINED = re.compile(r"""function ['"](\w+)['"] (is )?not defined""")
# Of the library's messages, these parts hold only words of the template. The rest may quote a value.
_HARMLESS = re.compile(
    r"function '\w+' failed(: (wrong number of args for \w+: [\w ]+|index out of range)$)?"
    r"|missing key or attribute '\w+'|range cannot iterate over \w+|non-callable command has arguments"
    r"|wrong number of args for \w+: [\w ]+$"
    r"|(attribute|method|property) '\w+' is not allowed"
)


@lru_cache(maxsize=32)
def review(text: str, delimiters: tuple[str, str]) -> tuple[str, tuple[str, ...]]:
    """The first reason to refuse it, if any, and the warnings."""
    functions, warnings = _plain_functions() | Sources().functions(), []
    while True:
        try:
            _compile(text, delimiters, functions)
        except _UndefinedError as error:
            if error.name not in _ABSENT.split():
                return str(error), ()
            warnings.append(f"{_unsupported(error.name)}, so the task will fail if it is called")
            functions[error.name] = _absent(error.name)
        except TemplateError as error:
            return str(error), ()
        else:
            return "", tuple(warnings)


def render(text: str, delimiters: tuple[str, str], sources: Sources) -> str:
    """Raises TemplateError. It limits neither time nor memory, so it needs a process of its own."""
    functions = _plain_functions() | sources.functions() | {name: _absent(name) for name in _ABSENT.split()}
    template = _compile(text, delimiters, functions, strict=sources.strict)
    try:
        return template.render({})
    except gotpl.TemplateExecutionError as error:
        raise TemplateError((f"line {error.line}: " if error.line else "") + _explain(error)) from None


class _UndefinedError(TemplateError):
    def __init__(self, line: int, name: str, known: Mapping[str, Function]) -> None:
        if name in _REFUSED:
            reason = f"the function {quoted(name)} needs {_REFUSED[name]}, which is not supported"
        else:
            reason = f"there is no function {quoted(name)}{did_you_mean(name, known)}"
        super().__init__(f"line {line}: {reason}")
        self.name = name


def _compile(
    text: str, delimiters: tuple[str, str], functions: Mapping[str, Function], *, strict: bool = False
) -> gotpl.Template:
    if "scratch." in text:
        text = _bracket_scratch(text, delimiters)
    # Without the sandbox, a field could name any attribute of a Python object.
    sandbox = gotpl.SandboxPolicy(
        allow_functions=functions,
        allow_methods=_TIME_METHODS,
        allow_custom_lookup=True,
        max_template_chars=len(text),
        default_budget=_BUDGET,
    )
    try:
        return gotpl.Template(
            text,
            delimiters=delimiters,
            functions=functions,
            missing_key="error" if strict else "default",
            sandbox=sandbox,
        )
    except gotpl.TemplateSyntaxError as error:
        reason = str(error).partition(": ")[2]
        if undefined := _UNDEFINED.match(reason):
            raise _UndefinedError(error.line, undefined[1], functions) from None
        raise TemplateError(f"line {error.line}: {quoted(reason)[1:-1]}") from None
    except RecursionError:
        raise TemplateError("is nested too deeply") from None
    except (gotpl.TemplateError, ValueError, OverflowError):
        raise TemplateError("is not a valid template") from None


def _bracket_scratch(text: str, delimiters: tuple[str, str]) -> str:
    """The library reads `(scratch).Get`, but not Go's `scratch.Get`."""
    first, *rest = text.split(delimiters[0])
    parts = (part.partition(delimiters[1]) for part in rest)
    fixed = (_SCRATCH.sub(lambda found: found[1] or "(scratch)", action) + end + after for action, end, after in parts)
    return delimiters[0].join([first, *fixed])


def _explain(error: gotpl.TemplateExecutionError) -> str:
    if isinstance(error.__cause__, MemoryError):
        raise error.__cause__
    if isinstance(error.__cause__, TemplateError):
        return str(error.__cause__)
    if isinstance(error, gotpl.BudgetExceededError):
        return f"it nests too deeply, or its output passes the limit of {MAX_RENDERED_BYTES:,} bytes"
    if not (harmless := _HARMLESS.match(error.message)):
        return "it cannot be evaluated"
    mistyped = harmless[0].endswith("failed") and isinstance(error.__cause__, TypeError | AttributeError)
    return harmless[0] + (": an argument has the wrong type, such as text for a number" if mistyped else "")


@cache
def _plain_functions() -> dict[str, Function]:
    sprigs = {f"sprig_{name}": each for name, each in sprig.text_func_map().items() if name not in _SPRIG_LEFT_OUT}
    return sprigs | HELPERS


def _absent(name: str) -> Function:
    def fail(*_: object) -> None:
        raise TemplateError(_unsupported(name))

    return fail


def _unsupported(name: str) -> str:
    return f"the function {quoted(name)} is not supported"
