"""What every cluster has from the start."""

import time

from django.apps.registry import Apps
from django.db import migrations

_VIEWER = """\
namespace "*" {
  policy       = "read"
  capabilities = ["read-logs"]
  variables {
    path "*" {
      capabilities = ["list"]
    }
  }
}
node_pool "*" {
  policy = "read"
}
node {
  policy = "read"
}
agent {
  policy = "read"
}
operator {
  policy = "read"
}
"""

_OPERATOR = """\
namespace "*" {
  policy = "write"
  variables {
    path "*" {
      capabilities = ["list", "read", "write", "destroy"]
    }
  }
}
host_volume "*" {
  policy = "write"
}
node_pool "*" {
  policy = "read"
}
node {
  policy = "write"
}
agent {
  policy = "write"
}
operator {
  policy = "write"
}
"""


def create(apps: Apps, _schema_editor: object) -> None:
    now = time.time_ns()
    first = {"create_index": 1, "modify_index": 1, "create_time": now, "modify_time": now}
    cluster, namespace, pool, policy = (
        apps.get_model("scheduler_app", name).objects for name in ("Cluster", "Namespace", "NodePool", "Policy")
    )
    group = apps.get_model("auth", "Group").objects

    cluster.create(pk=1)
    # The first start gives it the size and types of the config file.
    apps.get_model("scheduler_app", "WorkerPool").objects.create(pk=1, size=0, types=[], **first)
    apps.get_model("scheduler_app", "RebalanceSettings").objects.create(enabled=True, interval=60 * 10**9, **first)
    drivers = ["raw_exec", "exec", "docker"]
    namespace.create(name="default", description="Default shared namespace", enabled_drivers=drivers, **first)
    pool.create(name="all", description="Every node in the cluster", **first)
    pool.create(name="default", description="Nodes that name no pool", **first)
    group.create(name="admin")
    for name, description, rules in (
        ("viewer", "Reads jobs, logs and nodes", _VIEWER),
        ("operator", "Runs and stops jobs, and operates nodes", _OPERATOR),
    ):
        policy.create(name=name, description=description, rules=rules, **first).groups.add(group.create(name=name))


class Migration(migrations.Migration):
    dependencies = [("scheduler_app", "0001_initial")]
    operations = [migrations.RunPython(create)]
