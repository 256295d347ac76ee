import io
import json
import os
import sys
from collections import namedtuple

import pytest

from scheduler_app.cli.main import main

Result = namedtuple("Result", "code out err")


@pytest.fixture
def offline(tmp_path, monkeypatch, capfd):
    """Runs `corral` in this process, which spares each call Python's start-up. A `job` goes to its stdin."""
    for name in [name for name in os.environ if name.startswith(("CORRAL_", "NOMAD_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CORRAL_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)

    def corral(*args, job=None, **variables):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as ended:  # noqa: PT012
            patch.setattr(sys, "argv", ["corral", *map(str, args)])
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(job).encode())))
            for name, value in variables.items():
                patch.setenv(name, str(value))
            main()
        return Result(ended.value.code, *capfd.readouterr())

    return corral


@pytest.fixture
def corral(offline, server, monkeypatch):
    """Finds the server as a newcomer's shell does: through the data directory, with no address or token set."""
    monkeypatch.setenv("CORRAL_DATA_DIR", str(server.data_dir))
    return offline
