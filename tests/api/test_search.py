from tests.jobs import batch, service


def search(api, path="search", **body):
    response = api.put(path, body)
    assert response.status_code == 200, response.text
    return response.json()


def test_a_prefix_finds_ids_and_says_when_there_are_more(cluster, api):
    node = cluster.join()
    for number in range(21):
        cluster.submit(batch(f"work-{number:02}"))

    many = search(api, Prefix="work", Context="jobs")

    assert (many["Matches"], many["Truncations"]) == ({"jobs": [f"work-{n:02}" for n in range(20)]}, {"jobs": True})
    assert search(api, Prefix=node.id[:7], Context="all")["Matches"]["nodes"] == [node.id]


def test_part_of_a_name_finds_whatever_has_it_with_its_place(cluster, api):
    node = cluster.join("shop-1")
    web = cluster.run(service("workshop", task={"Name": "Shopper"}))
    cluster.submit(batch("shop"))

    found = search(api, "search/fuzzy", Text="shop", Context="all")["Matches"]

    assert [each["ID"] for each in found["jobs"]] == ["shop", "workshop"]
    assert found["tasks"] == [{"ID": "Shopper", "Scope": ["default", "workshop", "g"]}]
    assert found["nodes"] == [{"ID": "shop-1", "Scope": [node.id]}]
    assert found["allocs"] == [{"ID": "workshop.g[0]", "Scope": ["default", cluster.booked(web)[0].id]}]


def test_a_search_finds_only_what_the_token_may_list(cluster, api, api_as):
    cluster.join("shop-1")
    cluster.run(service("shop", task={"Name": "shopper"}))
    api.put("var/shop", {"Items": {"a": "b"}})
    lister = api_as(cluster.token_with('namespace "default" { capabilities = ["list-jobs"] }'))

    for path, body in (("search", {"Prefix": ""}), ("search/fuzzy", {"Text": "shop"})):
        found = search(lister, path, **body)["Matches"]
        assert {kind for kind in found if found[kind]} - {"namespaces"} == {"jobs"}
        assert lister.put(path, body | {"Context": "nodes"}).status_code == 403
        assert lister.put(f"{path}?namespace=team", body | {"Context": "jobs"}).status_code == 403


def test_a_bad_search_names_the_field(api):
    assert api.put("search", {"Context": "job"}).text.startswith('Context: "job" is not one of')
    assert api.put("search/fuzzy", {"Text": "a"}).text == "Text: must be at least 2 characters"
