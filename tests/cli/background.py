import json


def in_background(server, work):
    """`corral run --wait` as a process of its own."""
    file = server.directory / f"{work['ID']}.json"
    file.write_text(json.dumps(work))
    return server.spawn(work["ID"], "run", file, "--wait")
