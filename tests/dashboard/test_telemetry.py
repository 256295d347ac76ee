import pytest

from tests.jobs import batch, service


@pytest.mark.parametrize("tab", ["logs", "usage"])
def test_the_tabs_of_another_namespaces_job_are_refused(cluster, tenant, tab):
    cluster.run(service())

    assert tenant.get(f"/ui/jobs/web@default/{tab}").status_code == 403


def test_the_logs_tab_keeps_its_filters_and_names_the_right_that_it_needs(cluster, admin, tenant):
    cluster.run(service(Namespace="team"))

    shown = admin.get("/ui/jobs/web@team/logs?stream=stderr&q=oops").text
    assert '<option value="stderr" selected>' in shown
    assert 'value="oops"' in shown
    refused = tenant.get("/ui/jobs/web@team/logs").text
    assert "read-logs" in refused
    assert "<merged-logs" not in refused


def test_an_allocation_is_charted_from_its_start_until_an_hour_after_its_end(cluster, viewer):
    cluster.join()
    [allocation] = cluster.booked(cluster.run(batch()))

    def is_charted():
        return f"/v1/client/allocation/{allocation.id}/usage" in viewer.get(f"/ui/allocations/{allocation.id}").text

    assert not is_charted()
    cluster.report(allocation, "complete")
    assert is_charted()
    cluster.skip(3_601)
    assert not is_charted()
