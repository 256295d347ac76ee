import pytest
from django.conf import settings
from django.contrib.auth.models import User
from django.test import Client

from scheduler_app.models import Job, Namespace, Token
from tests.admin.pages import url
from tests.jobs import service


def paths(job):
    return [
        *("/admin/", "/admin/login/", "/admin/password_change/", "/admin/autocomplete/", "/admin/nowhere/"),
        *(url(Job), url(job), url(job, "history"), url(Token, "add"), url(Namespace.objects.get(), "delete")),
    ]


def test_strangers_are_sent_to_the_dashboards_sign_in_page(cluster, client):
    for path in paths(cluster.run(service())):
        assert client.get(path).url == f"{settings.LOGIN_URL}?next={path}"


@pytest.mark.parametrize("group", ["viewer", "operator"])
def test_other_groups_are_refused_even_as_staff(cluster, client, group):
    job = cluster.run(service())
    client.force_login(cluster.user_in(group))
    User.objects.update(is_staff=True)

    for path in paths(job):
        assert client.get(path).status_code == 403
        assert client.post(path, {"action": "stop", "_selected_action": job.pk}).status_code == 403
    assert not Job.objects.get().stopped


def test_a_superuser_needs_no_group(cluster, client):
    client.force_login(User.objects.create_superuser("root"))

    assert client.get("/admin/").status_code == 200
    assert client.get("/admin/login/").url == "/admin/"


def test_leaving_the_admin_group_takes_effect_at_once(pages):
    pages.get("/admin/")

    User.objects.get().groups.clear()

    assert pages.client.get("/admin/").status_code == 403


def test_a_post_needs_its_csrf_token(cluster):
    client = Client(enforce_csrf_checks=True)
    client.force_login(cluster.user_in("admin"))

    assert client.post(url(Namespace, "add"), {"name": "team"}).status_code == 403
    assert Namespace.objects.count() == 1


def test_signing_out_ends_the_session(pages):
    assert pages.client.post("/admin/logout/").url == settings.LOGIN_URL
    assert pages.client.get("/admin/").url.startswith(settings.LOGIN_URL)
