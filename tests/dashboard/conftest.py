import pytest
from django.contrib.auth.models import Group, User
from django.test import Client

from scheduler_app.control import access, namespaces


def _client_of(user):
    client = Client()
    client.force_login(user)
    client.user = user
    return client


@pytest.fixture
def admin(cluster):
    return _client_of(cluster.user_in("admin"))


@pytest.fixture
def operator(cluster):
    return _client_of(cluster.user_in("operator"))


@pytest.fixture
def viewer(cluster):
    return _client_of(cluster.user_in("viewer"))


@pytest.fixture
def tenant(cluster):
    """May read and submit in the namespace "team", but not read its logs, nor anything else."""
    namespaces.save(cluster.admin, "team", enabled_drivers=["raw_exec"])
    group = Group.objects.create(name="team")
    rules = 'namespace "team" {\n  policy = "read"\n  capabilities = ["submit-job"]\n}'
    access.save_policy(cluster.admin, "team", "", rules, [group])
    user = User.objects.create_user("tenant")
    user.groups.add(group)
    return _client_of(user)
