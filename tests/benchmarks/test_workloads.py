import pytest

from benchmarks import workloads
from benchmarks.history import corral_with_history
from benchmarks.nomad import nomad
from benchmarks.system import Fleet, corral
from tests.soak import SOAKING


@pytest.mark.parametrize("start", [corral, nomad])
def test_the_workloads_pass_their_own_checks_at_a_small_size(start, tmp_path, request):
    if start is nomad:
        request.getfixturevalue("nomad_binary")
    fleet = Fleet(nodes=6, racks=3)

    with start(tmp_path, fleet) as system, system.watching_memory():
        workloads.dry_run(system, fleet, 20, times=1)
        workloads.small_jobs(system, fleet, 8)
        workloads.bulk(system, fleet, 2, count=20)
        workloads.spread(system, fleet, 6)
        workloads.latency(system, fleet, 2)

        assert len(system.get("allocations")) == 8 + 40 + 6 + 2
        system.disconnect()
    assert system.peak_mib > 0


@pytest.mark.skipif(not SOAKING, reason="it starts two servers")
def test_a_copied_history_reads_as_finished_jobs(tmp_path):
    with corral_with_history(tmp_path, Fleet(nodes=10), 3_000) as system:
        assert [job["Status"] for job in system.get("jobs")] == ["dead"] * 3
        assert [each["TaskStates"]["main"]["State"] for each in system.get("job/past-2/allocations")] == [
            "dead"
        ] * 1_000
