from hypothesis import given
from hypothesis import strategies as st

from scheduler_app.scheduling.scheduler import schedule
from scheduler_app.scheduling.state import JobSubject, Usage
from scheduler_app.scheduling.view import ClusterView
from tests.scheduling.cluster import node
from tests.scheduling.strategies import NAMES, any_node, fleets, jobs, usages

patches = st.tuples(st.lists(any_node, max_size=2), st.dictionaries(st.sampled_from(NAMES), usages, max_size=4))


@given(fleets, st.lists(patches, min_size=1, max_size=4), jobs("service"), st.randoms())
def test_a_patched_view_equals_a_rebuilt_one_and_gives_the_same_plan(fleet, patches, job, random):
    nodes, usage = {node.id: node for node in fleet}, {}
    view = ClusterView.build(fleet, usage)
    subject = JobSubject(job, 0)
    for changed, used in patches:
        former, former_plan = view, schedule(view, subject, 0, 1)
        nodes |= {node.id: node for node in changed}
        used = {node_id: amount for node_id, amount in used.items() if node_id in nodes}
        usage |= used

        view = view.patched(changed, used)

        rebuilt = ClusterView.build(random.sample(list(nodes.values()), len(nodes)), usage)
        assert view == rebuilt
        assert schedule(view, subject, 0, 1) == schedule(rebuilt, subject, 0, 1)
        assert schedule(former, subject, 0, 1) == former_plan


def test_views_differ_when_a_node_or_its_usage_does():
    view = ClusterView.build([node("a")], {})

    assert view == view.patched([], {"a": Usage()})
    assert view != view.patched([], {"a": Usage(ports=frozenset({("10.0.0.1", 80)}))})
    assert view != view.patched([node("a", eligible=False)], {})
    assert (view.node("a"), view.node("b")) == (node("a"), None)


def test_the_last_word_on_a_node_counts():
    view = ClusterView.build([node("a")], {})

    assert view.patched([node("a", eligible=False), node("a")], {}) == view


def test_a_change_of_usage_keeps_the_cached_columns_even_if_its_node_is_passed_along():
    view = ClusterView.build([node("a")], {})
    column = view.inventory.column("${meta.rack}")

    assert view.patched([node("a")], {"a": Usage(cpu=1)}).inventory.column("${meta.rack}") is column
