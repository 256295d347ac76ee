import uuid

import pytest

from benchmarks.nomad import nomad_server
from tests.differential.sides import CorralSide, NomadSide


@pytest.fixture(scope="package")
def real_nomad(nomad_binary, tmp_path_factory):
    with nomad_server(tmp_path_factory.mktemp("nomad")) as (_, http, agents):
        yield http, agents


@pytest.fixture
def sides(real_nomad, cluster):
    name = uuid.uuid4().hex
    return NomadSide(*real_nomad, name), CorralSide(cluster, name)
