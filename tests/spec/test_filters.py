from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scheduler_app.spec.errors import SpecError
from scheduler_app.spec.filters import parse_filter

ITEM = {
    "ID": "web-1",
    "ParentID": "",
    "Priority": 50,
    "Stop": False,
    "Periodic": None,
    "Datacenters": ["dc1", "dc2"],
    "Meta": {"team.name": "core", "rack": "r1"},
    "Groups": [{"Name": "g"}],
    "notes": "in order",
}


@pytest.mark.parametrize(
    "text",
    [
        'ID == "web-1"',
        "ID == `web-1`",
        "ID == web-1",
        "Priority == 50 and Stop == false",
        'ParentID == "" and Periodic is nil and Meta is not nil',
        "ParentID is empty and Datacenters is not empty",
        '"dc2" in Datacenters and "dc" not in Datacenters',
        'Meta contains "rack" and ID contains "eb" and ID not contains "x"',
        'ID matches "^web-[0-9]$" and ID not matches "api"',
        'Meta["team.name"] == "core" and Meta.rack == "r1" and "/Meta/rack" == "r1"',
        'Groups.0.Name == "g" and Meta.absent != "x"',
        "Priority == 1 and Stop == true or Priority == 50",
        "not (Priority == 1 or Stop == true)",
        'notes == "in order"',
    ],
)
def test_a_filter_passes_what_it_describes_and_its_negation_does_not(text):
    assert (parse_filter(text)(ITEM), parse_filter(f"not ({text})")(ITEM)) == (True, False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ID = 1", "column 4"),
        ("ID ==", "cannot be read"),
        ('ID matches "("', "not a regular expression"),
        ('ID == "\\q"', "escape"),
        ('Priorty == "x"', 'did you mean "Priority"'),
        ("not " * 70 + "ID == 1", "nested deeper"),
        ("ID == " + "a" * 2_000, "longer than"),
    ],
)
def test_a_bad_filter_is_refused_with_the_reason(text, message):
    with pytest.raises(SpecError, match=message):
        parse_filter(text)(ITEM)


PIECES = [
    *ITEM,
    *[
        "==",
        "!=",
        "in",
        "not",
        "is",
        "nil",
        "empty",
        "and",
        "or",
        "matches",
        "contains",
        "(",
        ")",
        "[",
        "]",
        ".",
        "0",
        "-1.5",
        '""',
        '"/"',
        '"a"',
        "`[`",
    ],
    '"\\ud800"',
]


@given(st.lists(st.sampled_from(PIECES), max_size=7).map(" ".join) | st.text())
def test_any_text_gives_a_verdict_or_a_clear_refusal(text):
    with suppress(SpecError):
        assert parse_filter(text)(ITEM) in (True, False)
