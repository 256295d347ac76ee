import pytest

from benchmarks import workloads
from benchmarks.nomad import nomad
from benchmarks.system import Fleet, corral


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
