"""Node meta, purging a node, and collecting garbage."""

import pytest

from scheduler_app.models import Allocation, Node
from tests.jobs import NO_RETRIES, batch, service, system

ON_RACK = {"Constraints": [{"LTarget": "${meta.rack}", "Operand": "=", "RTarget": "r2"}]}


def test_new_meta_places_the_jobs_that_wanted_it(cluster, api):
    node = cluster.join(meta={"rack": "r1"})
    web, daemon = cluster.run(service(**ON_RACK)), cluster.run(system(**ON_RACK))
    assert cluster.booked(web) == cluster.booked(daemon) == []

    api.put("client/metadata", {"NodeID": node.id, "Meta": {"rack": "r2"}})
    cluster.schedule()
    assert len(cluster.booked(web)) == len(cluster.booked(daemon)) == 1


def test_dynamic_meta_outlasts_a_restart_of_the_agent_with_another_config(cluster, api):
    node = cluster.join(meta={"rack": "r1", "old": "x"})
    api.put("client/metadata", {"Meta": {"rack": "r2", "old": None, "never": None}})

    cluster.join(meta={"rack": "r9", "old": "x", "new": "y"})

    assert api.get("client/metadata", node_id=node.id).json() == {
        "Meta": {"rack": "r2", "new": "y"},
        "Dynamic": {"rack": "r2", "old": None},
        "Static": {"rack": "r9", "old": "x", "new": "y"},
    }


@pytest.mark.parametrize(
    ("meta", "start"),
    [({}, "Meta: is required"), ({"a b": ""}, 'Meta: the key "a b"'), ({"a": "x" * 2**16}, "Meta: would")],
)
def test_bad_meta_is_refused(cluster, api, meta, start):
    cluster.join()

    assert api.put("client/metadata", {"Meta": meta}).text.startswith(start)


def test_of_several_nodes_one_must_be_named(cluster, api):
    cluster.join("one"), cluster.join("two")

    assert api.get("client/metadata").text.startswith("node_id: is required")


def test_a_purged_node_is_hidden_and_its_work_replaced_until_its_agent_returns(cluster, api):
    old = cluster.join("old")
    web = cluster.run(service())
    cluster.join("new")

    assert len(api.put(f"node/{old.id}/purge").json()["EvalIDs"]) == 1
    cluster.schedule()

    assert (cluster.by_node(web), api.get(f"node/{old.id}").status_code) == ({"new": 1}, 404)
    assert [node["Name"] for node in api.get("nodes").json()] == ["new"]
    cluster.join("old")
    assert api.get(f"node/{old.id}").json()["Status"] == "ready"


def test_gc_deletes_what_has_ended_and_leaves_what_the_scheduler_needs(cluster, api):
    cluster.join()
    done, half = cluster.run(batch("done")), cluster.run(batch("half", count=2, group=NO_RETRIES))
    cluster.report([*cluster.booked(done), cluster.booked(half)[0]], "complete")
    cluster.lose(cluster.join("dead"))

    assert api.put("system/gc").status_code == 200
    api.put("job/half/evaluate")
    cluster.schedule()

    assert [job["ID"] for job in api.get("jobs").json()] == ["half"]
    assert sorted(Allocation.objects.values_list("client_status", flat=True)) == ["complete", "pending"]
    assert [node.name for node in Node.objects.all()] == ["node"]


@pytest.mark.parametrize("path", ["client/metadata", "node/{}/purge", "node/{}/evaluate", "system/gc", "client/gc"])
def test_reading_nodes_gives_no_right_to_change_them(cluster, api_as, path):
    reader = api_as(cluster.token_with('node { policy = "read" }'))

    assert reader.put(path.format(cluster.join().id), {"Meta": {"a": "b"}}).status_code == 403
