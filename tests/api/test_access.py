import pytest
from django.test import Client

from tests.jobs import service


def test_a_bearer_token_works_too(client, cluster):
    assert client.get("/v1/jobs", headers={"Authorization": f"Bearer {cluster.token}"}).status_code == 200


def test_a_dashboard_session_can_read_but_not_write(cluster):
    browser = Client()
    browser.force_login(cluster.user_in("admin"))

    assert browser.get("/v1/jobs").status_code == 200
    assert browser.post("/v1/jobs", {"Job": service()}, content_type="application/json").status_code == 403


@pytest.mark.parametrize("body", [b"", b"null", {"BootstrapSecret": ""}])
def test_bootstrap_needs_no_token_and_works_once(api_as, body):
    secret = api_as("").put("acl/bootstrap", body).json()["SecretID"]

    assert api_as(secret).get("acl/token/self").json()["Type"] == "management"
    assert api_as("").put("acl/bootstrap", body).status_code == 400


def test_a_web_page_cannot_use_up_the_bootstrap(api_as):
    assert api_as("").put("acl/bootstrap", method="POST", HTTP_ORIGIN="http://127.0.0.1:1").status_code == 403


def test_a_tokens_secret_is_shown_only_when_it_is_made(api):
    made = api.put("acl/token", {"Type": "client", "Policies": ["viewer"], "ExpirationTTL": "1h"}).json()

    read = api.get(f"acl/token/{made['AccessorID']}").json()

    assert (len(made["SecretID"]), read["SecretID"], read["ExpirationTTL"][:2]) == (36, "", "1h")


def test_reading_a_job_does_not_give_its_logs(api_as, cluster):
    cluster.join()
    [allocation] = cluster.booked(cluster.run(service()))
    reader = api_as(cluster.token_with('namespace "default" { policy = "read" }'))

    assert reader.get(f"allocation/{allocation.id}").status_code == 200
    assert reader.get(f"client/fs/logs/{allocation.id}", task="main", type="stdout").status_code == 403


def test_a_nodes_allocations_leave_out_other_namespaces(api_as, api, cluster):
    node = cluster.join()
    cluster.run(service())

    assert len(api.get(f"node/{node.id}/allocations").json()) == 1
    assert api_as(cluster.token_with('node { policy = "read" }')).get(f"node/{node.id}/allocations").json() == []


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        ("namespace", {"Name": "a", "Quota": "small"}, "Quota"),
        ("namespace", {"Name": "a b"}, "Name"),
        ("namespace/a", {"Name": "b"}, "Name"),
        (
            "node/pools",
            {"Name": "a", "SchedulerConfiguration": {"SchedulerAlgorithm": "spread"}},
            "SchedulerConfiguration",
        ),
        ("acl/token", {"Type": "client"}, "Policies"),
        ("acl/token", {"Type": "client", "Roles": [{"Name": "a"}]}, "Roles"),
        ("acl/token", {"Type": "management", "ExpirationTTL": "soon"}, "ExpirationTTL"),
        ("acl/policy/p", {"Rules": 'node { policy = "read" }', "JobACL": {"JobID": "web"}}, "JobACL.Namespace"),
    ],
)
def test_what_is_invalid_or_unsupported_is_refused_by_name(api, path, body, named):
    response = api.put(path, body)

    assert (response.status_code, response.text.split(":")[0]) == (400, named)
