from scheduler_app.models import Cluster, Exclusion, NodePool, QueueEntry
from tests.admin.pages import audited, notes, url
from tests.control.training import CANCELLING, ECC, EXCLUDING, join, prints, training, waiting


def test_exclusions_are_cleared_by_a_command_after_a_question(cluster, pages):
    join(cluster, n1=2, n2=1)
    job = cluster.run(training(slots=1, count=3, **EXCLUDING))
    for allocation in cluster.booked(job):
        prints(cluster, allocation, ECC, "running")
    on_n1 = list(Exclusion.objects.filter(node__name="n1"))

    assert "Clear 2 exclusions?" in pages.act("clear", *on_n1).text
    assert Exclusion.objects.count() == 3

    assert notes(pages.act("clear", *on_n1, confirmed="Clear")) == ["Cleared 2 exclusions."]
    assert Exclusion.objects.get().node.name == "n2"
    assert audited() == [("clear exclusions", str(job))]


def test_the_default_pool_is_given_a_queue_whose_entries_are_listed(cluster, pages):
    join(cluster, n1=1)
    pages.edit(NodePool.objects.get(name="default"), meta='{"corral_queue": "priority"}')
    job = cluster.run(training(slots=1, count=3, gpu_share=0.75))

    assert waiting(cluster) == [(1, "train", 2)]
    assert "0.75 GPUs" in pages.get(url(QueueEntry.objects.get())).text
    assert "&quot;g&quot;: false" in pages.get(url(job)).text
    assert "Queues due" in pages.get(url(Cluster.objects.get())).text


def test_an_allocation_shows_its_gang_its_matches_and_its_verdict(cluster, pages):
    join(cluster, n1=2)
    members = cluster.booked(cluster.run(training(slots=1, count=2, gang=True, **CANCELLING)))
    cluster.report(members, "pending", prepared=True)
    prints(cluster, members[0], "shard 7 is corrupt")

    page = pages.get(url(members[0])).text

    assert "cancels retries: shard 7 is corrupt" in page
    assert "&quot;action&quot;: &quot;cancel_retries&quot;" in page
    assert "&quot;size&quot;: 2" in page
