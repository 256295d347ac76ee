import pytest

from tests.admin.pages import Pages


@pytest.fixture
def pages(cluster, client):
    """The admin, as a member of `admin` who is named "admin" sees it."""
    client.force_login(cluster.user_in("admin"))
    return Pages(client)
