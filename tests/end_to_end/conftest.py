import re

import pytest

from tests.harness import QUICK_HEARTBEATS, Server


@pytest.fixture(scope="module")
def nomad(nomad_binary, server):
    """Runs a line of the real `nomad` CLI, and gives all that it printed."""

    def run(line, expect=0, **options):
        result = server.run(nomad_binary, *line.split(), **options)
        assert result.returncode == expect, result.stdout + result.stderr
        assert not re.search("panic|Couldn't|Error", result.stderr) or expect, result.stderr
        return result.stdout + result.stderr

    return run


@pytest.fixture
def fleet(tmp_path):
    """A server with no node of its own, which soon notices one that is silent."""
    with Server(tmp_path, "--no-agent", config=QUICK_HEARTBEATS) as running:
        yield running
