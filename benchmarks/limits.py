"""What it costs a server to refuse input past its limits: `python -m benchmarks.limits [--repeats N] [NAME ...]`."""

import argparse
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from tests.fuzz.excesses import EXCESSES, MIB, send
from tests.harness import Server


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the inputs whose names hold one of these")
    parser.add_argument("--repeats", type=int, default=10)
    options = parser.parse_args()
    names = [name for name in EXCESSES if any(part in name for part in options.names or [""])]
    slowest = dict.fromkeys(names, 0.0)
    with (
        suppress(KeyboardInterrupt),  # What has been measured is still shown.
        tempfile.TemporaryDirectory() as directory,
        Server(Path(directory), "--no-agent") as server,
    ):
        process = psutil.Process(server.process.popen.pid)
        server.call("PUT", "jobs/parse", {"JobHCL": 'job "warm" {}'})
        print(f"Resident at the start: {process.memory_info().rss / MIB:.0f} MiB")
        for repeat in range(1, options.repeats + 1):
            for name in names:
                before = sum(process.cpu_times()[:2])
                status, text = send(server, EXCESSES[name])
                slowest[name] = max(slowest[name], sum(process.cpu_times()[:2]) - before)
                if not (400 <= status < 500 and EXCESSES[name].refusal in text):
                    raise SystemExit(f"{name} was not refused as it should be: {status} {text[:200]}")
            print(f"Resident after round {repeat}: {process.memory_info().rss / MIB:.0f} MiB", flush=True)
    print("\nThe server's CPU time for one refusal, at most:")
    for name, seconds in sorted(slowest.items(), key=lambda entry: -entry[1]):
        print(f"{seconds:6.2f} s  {name}")


if __name__ == "__main__":
    main()
