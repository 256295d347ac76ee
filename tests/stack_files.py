"""Stacks as a client writes them, for the real node of a `corral up --volume shop=volume`."""

from contextlib import contextmanager

from tests.harness import Server, eventually


@contextmanager
def server_with_volume(directory):
    (directory / "volume").mkdir()
    with Server(directory, "--volume", "shop=volume") as server:
        eventually(lambda: server.get("nodes"))
        yield server


def job_resource(name, job, *requires, **options):
    return {"Name": name, "Job": job, "Requires": requires, **options}


def file_resource(name, path, content="text", **options):
    return {"Name": name, "NodePool": "default", "Volume": "shop", "Path": path, "Content": content, **options}


def states(server, name):
    return {each["ID"]: each["State"] for each in server.get(f"stack/{name}")["Resources"]}
