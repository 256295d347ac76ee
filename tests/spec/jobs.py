"""Small jobs in Nomad's JSON."""

from scheduler_app.spec.canonical import load_job


def written(job=None, group=None, task=None):
    app = {"Name": "app", "Driver": "raw_exec", "Config": {"command": "/bin/true"}, **(task or {})}
    return {"ID": "shop", "TaskGroups": [{"Name": "web", "Tasks": [app], **(group or {})}], **(job or {})}


def loaded(**changes):
    return load_job(written(**changes)).job
