from tests.jobs import service


def test_a_drain_is_forecast_for_whoever_may_read_nodes(api, api_as, cluster):
    old = cluster.join("old")
    [moved] = cluster.booked(cluster.run(service()))
    cluster.run(service("huge", memory=3_000))
    new = cluster.join("new", memory_mb=1_000)
    body = {"NodeIDs": [old.id]}

    answer = api.put("nodes/drain/plan", body).json()

    assert answer["Totals"] == {"moves": 1, "unplaced": 1, "cut-short": 0, "queued": 0, "stops": 0}
    assert [(each["AllocID"], each["ToNodeID"]) for each in answer["Allocations"]][1] == (moved.id, new.id)
    assert [(each["JobID"], each["Count"]) for each in answer["Unplaced"]] == [("huge", 1)]
    unnamed = api_as(cluster.token_with('node { policy = "read" }')).put("nodes/drain/plan", body).json()
    nothing = {"Totals": dict.fromkeys(answer["Totals"], 0), "Allocations": [], "Unplaced": []}
    assert (answer["Partial"], unnamed) == (False, answer | nothing | {"Partial": True})
    assert api_as(cluster.token_with('agent { policy = "read" }')).put("nodes/drain/plan", body).status_code == 403
    assert "NodeIDs" in api.put("nodes/drain/plan", {}).text
