import pytest

from scheduler_app.models import Node
from scheduler_app.spec.units import MINUTE, SECOND
from tests.dashboard.reading import buttons, said, text_of
from tests.jobs import service, system


@pytest.fixture
def path(cluster):
    return f"/ui/nodes/{cluster.join('old').id}"


@pytest.fixture
def job(cluster, path):
    job = cluster.settle(cluster.run(service(count=2)))
    cluster.join("new")
    return job


def test_a_drain_shows_its_progress_and_leaves_the_node_ineligible(cluster, operator, path, job):
    said(operator, f"{path}/drain", deadline="10m")
    cluster.schedule()
    cluster.exit_stopped()

    page = text_of(operator.get(path))
    assert "Draining: 1 of 2 allocations still here What is left is stopped in 10 min" in page
    assert "by user operator" in page
    assert [node.name for node in operator.get("/ui/nodes?status=draining").context["page"]] == ["old"]
    assert "while it is draining" in said(operator, f"{path}/eligible")[0]

    for _ in range(2):
        cluster.settle(job)
        cluster.wait(1)
    assert cluster.by_node(job) == {"new": 2}
    assert "old ready ineligible" in text_of(operator.get(path))
    said(operator, f"{path}/eligible")
    assert Node.objects.get(name="old").eligible


def test_a_drain_is_changed_and_cancelled(operator, path, job):
    said(operator, f"{path}/drain", deadline="")
    assert "It has no deadline" in text_of(operator.get(path))
    said(operator, f"{path}/drain", deadline="5m")
    assert Node.objects.get(name="old").drain.deadline == 5 * MINUTE

    said(operator, f"{path}/cancel-drain")

    assert "Last drain canceled" in text_of(operator.get(path))
    assert Node.objects.get(name="old").eligible


def test_a_forced_drain_stops_everything_but_the_system_jobs_that_it_is_told_to_leave(cluster, operator, path, job):
    daemon = cluster.run(system())

    said(operator, f"{path}/drain", deadline="1h", force="on", ignore_system_jobs="on")
    cluster.schedule()

    assert (cluster.by_node(job), cluster.by_node(daemon)) == ({"new": 2}, {"old": 1, "new": 1})


@pytest.mark.parametrize("deadline", ["soon", "0s", "-1m", "9999999h"])
def test_a_bad_deadline_drains_nothing(operator, path, job, deadline):
    assert said(operator, f"{path}/drain", deadline=deadline)[0].startswith("Deadline: ")
    assert not Node.objects.filter(eligible=False).exists()


def test_only_the_right_to_write_nodes_changes_one(user_with, path):
    reader, writer = (user_with(f'node {{ policy = "{level}" }}', level) for level in ("read", "write"))

    assert {"Drain", "Mark ineligible"} & set(buttons(reader.get(path))) == set()
    assert reader.post(f"{path}/ineligible").status_code == 403
    assert {"Drain", "Mark ineligible"} <= set(buttons(writer.get(path)))
    said(writer, f"{path}/ineligible")
    assert not Node.objects.get().eligible


def test_a_node_that_is_awaited_reads_disconnected(cluster, viewer, path):
    job = cluster.settle(cluster.run(service(group={"Disconnect": {"LostAfter": 600 * SECOND}})))
    [allocation] = cluster.booked(job)

    cluster.lose(allocation.node)

    assert "old disconnected" in text_of(viewer.get("/ui/nodes?status=disconnected"))
    assert "Nothing matches" in text_of(viewer.get("/ui/nodes?status=down"))
    assert "1 allocation here is unknown" in text_of(viewer.get(path))
    assert "Its node is cut off" in text_of(viewer.get(f"/ui/allocations/{allocation.id}"))
