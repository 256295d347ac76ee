"""Releasing a one-resource change to a large stack. Run it with `python -m benchmarks.stacks`."""

import argparse
import random
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from tests.harness import Server


def stack_of(size: int, value: str) -> dict[str, Any]:
    """Variables that each require up to three earlier ones. The first, which all descend from, has `value`."""
    rng = random.Random(size)
    variables = [
        {
            "Name": f"v{number}",
            "Path": f"bench/{size}/{number}",
            "Items": {"value": "same" if number else value},
            "Requires": [f"variable.v{each}" for each in rng.sample(range(number), min(number, 3))],
        }
        for number in range(size)
    ]
    return {"Name": f"size-{size}", "Variables": variables}


def deploy(server: Server, size: int, value: str) -> tuple[float, float, float, int]:
    """Seconds to upload, to release, and then until a read shows all deployed; and the attempts made."""
    stack, began = stack_of(size, value), time.perf_counter()
    version = server.call("PUT", "stacks", {"Stack": stack})["Version"]
    path, uploaded = f"stack/{stack['Name']}", time.perf_counter()
    server.call("PUT", f"{path}/release")
    released = time.perf_counter()
    while (status := server.get(path))["Busy"]:
        time.sleep(1)
    confirmed = time.perf_counter()
    if not status["Deployed"]:
        raise SystemExit(f"{stack['Name']} ended as {status['Counts']}")
    attempts = sum(each["Version"] == version for each in server.get(f"{path}/attempts", limit=10_000))
    return uploaded - began, released - uploaded, confirmed - released, attempts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[500, 1_000, 2_500, 5_000])
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print("resources  first deploy  upload  release    read")
    with tempfile.TemporaryDirectory() as directory, Server(Path(directory), "--no-agent", config="") as server:
        for size in options.sizes:
            first = sum(deploy(server, size, "first")[1:3])
            *times, attempts = zip(*(deploy(server, size, str(n)) for n in range(options.runs)), strict=True)
            if set(attempts) != {1}:
                raise SystemExit(f"the changes made {attempts} attempts, rather than one each")
            upload, release, read = map(statistics.median, times)
            print(
                f"{size:9,} {first:11.1f} s {upload:5.2f} s {release:6.2f} s {read:5.2f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
