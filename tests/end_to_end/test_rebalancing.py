"""Rebalancing on real beat, with a real agent for each rack."""

from collections import Counter

from scheduler_app.spec.units import MILLISECOND, SECOND
from tests.harness import QUICKLY_HEALTHY, eventually
from tests.jobs import service

SETTINGS = "operator/scheduler/rebalance"
MAX_PARALLEL = 2


def racks(allocations):
    return Counter(each["NodeName"] for each in allocations if each["DesiredStatus"] == "run")


def is_healthy(allocation):
    return (allocation["DeploymentStatus"] or {}).get("Healthy")


def test_a_rack_that_returns_gets_its_share_back_but_only_while_the_switch_is_on(fleet):
    fleet.call("PUT", SETTINGS, {"Enabled": False, "Interval": SECOND})
    _, away = (fleet.agent(rack, "--meta", f"rack={rack}") for rack in ("r0", "r1"))
    away.kill()
    eventually(lambda: fleet.node("r1")["Status"] == "down")
    group = {
        "Meta": {"corral_rebalance": "true"},
        "Spreads": [{"Attribute": "${meta.rack}", "Weight": 100}],
        "Update": QUICKLY_HEALTHY,
        "Migrate": {"MaxParallel": MAX_PARALLEL, "MinHealthyTime": 500 * MILLISECOND},
    }
    fleet.deploy(service(count=6, cpu=20, group=group))

    away.start()
    planned = eventually(lambda: fleet.get(f"{SETTINGS}/preview"))
    index = fleet.get("job/web")["ModifyIndex"]
    assert racks(fleet.get("job/web/allocations", index=index, wait="3s")) == {"r0": 6}
    assert [move["ToNodeName"] for move in planned] == ["r1"] * MAX_PARALLEL

    fleet.call("PUT", SETTINGS, {"Enabled": True})
    under_way = set()

    def balanced():
        wanted = [each for each in fleet.allocations("web") if each["DesiredStatus"] == "run"]
        assert sum(1 for each in wanted if is_healthy(each)) >= 6
        under_way.add(len(wanted) - 6)
        return racks(wanted) == {"r0": 3, "r1": 3}

    eventually(balanced)
    assert max(under_way) <= MAX_PARALLEL
    started_together = Counter(each["CreateIndex"] for each in fleet.allocations("web") if each["NodeName"] == "r1")
    assert sorted(started_together.values()) == [1, MAX_PARALLEL]

    ticks = {fleet.get(SETTINGS)["LastRun"]}
    eventually(lambda: ticks.add(fleet.get(SETTINGS)["LastRun"]) or len(ticks) > 10)
    assert (racks(fleet.allocations("web")), len(fleet.allocations("web"))) == ({"r0": 3, "r1": 3}, 9)
    assert fleet.get(f"{SETTINGS}/preview") == []
