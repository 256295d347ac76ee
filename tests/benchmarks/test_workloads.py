import pytest
from benchmarks.bulk import measure

from benchmarks.nomad import nomad
from benchmarks.system import Fleet, corral


@pytest.mark.parametrize("start", [corral, nomad])
def test_the_workload_runs_and_passes_its_own_checks_at_a_small_size(start, tmp_path, request):
    if start is nomad:
        request.getfixturevalue("nomad_binary")
    fleet = Fleet(nodes=5)

    with start(tmp_path, fleet) as system:
        measure(system, fleet, jobs=2, count=20)

        assert len(system.http.get("/v1/allocations").json()) == 40
    assert system.peak_mib > 0
