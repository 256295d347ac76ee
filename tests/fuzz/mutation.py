"""Random text that is nearly right: made from the grammars, or by changing a sample at its joints."""

import re

from scheduler_app.spec.hcl import functions, values
from scheduler_app.spec.hcl.library import FUNCTIONS

_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|<<-?\w+|[$%]\{|[\w.-]+|\s+|.', re.DOTALL)
_SETTING = re.compile(r"(?m)^[ \t]*[\w.\"-]+\s*= *([^\n]*[^\n{\[(,])$")
_BRACKETS = {"{": "}", "${": "}", "%{": "}", "[": "]", "(": ")"}

NUMBERS = (
    *("0", "1", "-1", "2", "3", "64", "1024", "65536", "100001", "0.5", "-0.0", "1e3", "1e18", "1e999", "1e-999"),
    *(str(2**31), str(2**63 - 1), str(-(2**63) + 1), str(2**64), "9" * 5000),
)
TEXTS = (
    *("", " ", "a", "*", ".", "..", "/", "a/b", "a.b", "a,b\\n1,2", "true", "12", "-5", "NaN", "\u0663", "\u00b2"),
    *("\\u0000", "\\ud800", "\\n", "\\U0010FFFF", "\u0130\u00df", "e\u0301", "\u202e", "a" * 300, "9" * 5000),
    *("1s", "0s", "-1h", "9999999999h", "1.5.5ms", "10MB", "1-65535", "10.0.0.0/8", "::/0", "dns", "UTC", "../etc"),
    *("%s", "%999d", "%.999f", "%v%q", "%", "(a*)*b", "(?P<x>a)|", "\\\\C", "[", "$1${1}", "a{1000}", ">= 1.2, ~> x"),
    *("* * * * *", "0 0 30 2 *", "@daily", "9999-12-31T23:59:59Z", "0001-01-01T00:00:00+23:00", "[[1e400]]"),
    *('{\\"a\\":[1,null]}', "${attr.cpu.arch}", "${meta.}", "$${", "{{ .x }}", "{{ range }}", '{{ env \\"a\\" | }}'),
)
MARKS = (
    *"{}[]()=,.:?!*\"'`\\#\n\r\t\0\ufeff\ud800",
    *("${", "%{", "~}", "...", "=>", "::", "/*", "*/", "//", "<<EOF\n", "<<-EOF\n", "\nEOF\n", ".*", "[*]", ".0"),
    *("for", "in", "if", "null", "dynamic", "content", "%{ endif }", "%{ else }", "%{ for x in y }"),
)
_OPERATORS = ("+", "-", "*", "/", "%", "==", "!=", "<", ">=", "&&", "||")
_NAMES = ("x", "y", "x.key", "x.value", "var.a", "local.a", "attr.cpu.arch", "meta", "var", "string", "null", "true")


def constant(random):
    number, text = random.choice(NUMBERS), f'"{random.choice(TEXTS)}"'
    return random.choice((number, number, text, text, text, text, "true", "null", "[]", "{}", f"[{text}, {number}]"))


def expression(random, depth=3):
    if depth <= 0 or random.random() < 0.15:
        return random.choice(_NAMES) if random.random() < 0.2 else constant(random)
    if random.random() < 0.5:
        return _call(random, depth - 1)
    forms = (
        *("[@, @]", "{ a = @, (@) = @ }", "(@)", "!@", "-@", "(@ ? @ : @)", f"(@ {random.choice(_OPERATORS)} @)"),
        *("@[@]", "@.a", "@[*].a", "@.*.0", "try(@, @)", "can(@)", "[for x in @ : @]", "[for x, y in [@] : @ if @]"),
        *("{for x, y in @ : @ => @...}", '"a${@}b"', '"%{ if @ }a%{ else }${~@~}%{ endif }"', "max(@...)"),
        *('"%{ for x in @ ~} ${@}%{ endfor }"', "<<-EOF\n  a ${@}\n   b\n  EOF\n", "list(@)", "object({ a = @ })"),
    )
    return re.sub("@", lambda _: expression(random, depth - 1), random.choice(forms))


def _call(random, depth):
    """Most arguments have the type that the function takes, or few calls would get past its checks."""
    name = random.choice(sorted(FUNCTIONS))
    function = FUNCTIONS[name]
    kinds = [*function.parameters, *[function.rest] * (random.randrange(3) if function.rest else 0)]
    return f"{name}({', '.join(_argument(random, kind, depth) for kind in kinds)})"


def _argument(random, kind, depth):
    if kind is functions.as_is or random.random() < 0.15:
        return expression(random, depth)
    if kind is values.to_text:
        return f'"{random.choice(TEXTS)}"'
    if kind in (values.to_integer, values.to_number):
        return random.choice(NUMBERS)
    items = [expression(random, depth - 1) for _ in range(random.randrange(4))]
    if kind is values.to_map:
        return "{" + ", ".join(f"k{number} = {item}" for number, item in enumerate(items)) + "}"
    return f"[{', '.join(items)}]"


def filter_expression(random, depth=3):
    if depth > 0 and random.random() < 0.5:
        form = random.choice(("not @", "(@)", "@ and @", "@ or @"))
        return re.sub("@", lambda _: filter_expression(random, depth - 1), form)
    field = random.choice(("ID", "Count", "Meta", "Meta.a", 'Meta["a"]', '"/Meta/a"', "Tags", "Tags.0", "Gone", '"/"'))
    value = random.choice((f'"{random.choice(TEXTS)}"', f"`{random.choice(TEXTS)}`", random.choice(NUMBERS), "a.b"))
    test = random.choice(("==", "!=", "contains", "not contains", "matches", "not matches"))
    return random.choice((*[f"{field} {test} {value}"] * 4, f"{value} in {field}", f"{field} is not empty"))


def mutate(random, text, samples, value=expression):
    """`value` writes a value of the dialect."""
    for _ in range(random.choice((1, 1, 1, 2, 4))):
        settings = list(_SETTING.finditer(text))
        if settings and random.random() < 0.5:
            start, end = random.choice(settings).span(1)
            text = text[:start] + random.choice((constant, value))(random) + text[end:]
        else:
            text = _rearranged(random, _TOKEN.findall(text) or [""], _TOKEN.findall(random.choice(samples)), value)
    return text


def _rearranged(random, tokens, donor, value):
    start, end = _span(random, tokens)
    piece, graft = "".join(tokens[start:end]), "".join(donor[slice(*_span(random, donor))])
    opener, times = random.choice(sorted(_BRACKETS)), random.choice((2, 3, 63, 65, 200))
    block, _, rest = piece.strip().partition(" ")
    replacement = random.choice(
        (
            *("", graft, f"{piece}\n{graft}", piece[: random.randrange(len(piece) + 1)]),
            *(constant(random), constant(random), value(random), random.choice(MARKS), piece + random.choice(MARKS)),
            piece * min(times, 20_000 // (len(piece) + 1)),
            opener * times + piece + _BRACKETS[opener] * times,
            f'dynamic "{block}" {{\nfor_each = {value(random)}\ncontent {rest[rest.find("{") :]}\n}}\n',
        )
    )
    return "".join((*tokens[:start], replacement, *tokens[end:]))


def _span(random, tokens):
    """One token, or a whole setting or block: from the start of a line to the end of the one that balances it."""
    start = random.choice([at for at, token in enumerate(tokens) if not token.isspace()] or [0])
    if random.random() < 0.5:
        return start, start + 1
    while start and "\n" not in tokens[start - 1]:
        start -= 1
    depth = 0
    for end in range(start, len(tokens)):
        depth += (tokens[end] in _BRACKETS) - (tokens[end] in _BRACKETS.values())
        if depth <= 0 and "\n" in tokens[end]:
            return start, end + 1
    return start, len(tokens)
