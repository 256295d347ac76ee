import pytest
from django.contrib.auth.models import User
from django.test import Client

from scheduler_app.control import users
from tests.dashboard.reading import text_of

NEW_PASSWORD = {"new_password1": "a long new phrase", "new_password2": "a long new phrase"}


@pytest.fixture
def link(cluster):
    return "/ui/login/" + users.create_login_link(cluster.admin, users.ensure_admin(cluster.admin))


def test_a_link_signs_in_once_and_a_head_request_does_not_spend_it(client, link):
    assert client.head(link).status_code == 200
    assert client.get("/ui/jobs").status_code == 302

    assert "Get started" in text_of(client.get(link, follow=True))
    assert "corral login-link" in text_of(Client().get(link), status=403)


def test_an_old_link_signs_nobody_in(cluster, client, link):
    cluster.skip(3_601)

    assert client.get(link).status_code == 403
    assert client.get("/ui/jobs").status_code == 302


def test_a_new_password_signs_out_the_other_sessions(viewer, client):
    client.force_login(viewer.user)

    viewer.post("/ui/password", NEW_PASSWORD | {"old_password": "password"})

    assert (viewer.get("/ui/jobs").status_code, client.get("/ui/jobs").status_code) == (200, 302)


def test_the_first_admin_sets_a_password_and_needs_it_to_change_it(client, link):
    client.get(link)

    assert "password is saved" in text_of(client.post("/ui/password", NEW_PASSWORD, follow=True))
    assert User.objects.get().check_password("a long new phrase")

    other = {"new_password1": "yet another phrase", "new_password2": "yet another phrase"}
    assert "entered incorrectly" in text_of(client.post("/ui/password", other | {"old_password": "a guess"}))
    assert User.objects.get().check_password("a long new phrase")


def test_signing_in_returns_to_our_page_but_never_to_another_site(cluster, client):
    cluster.user_in("viewer")
    form = {"username": "viewer", "password": "password"}

    assert "correct username and password" in text_of(client.post("/ui/login", form | {"password": "wrong"}))
    assert client.post("/ui/login", form | {"next": "/ui/nodes"}).url == "/ui/nodes"
    assert client.post("/ui/login", form | {"next": "https://example.invalid/"}).url == "/ui/"


def test_only_a_post_signs_out(viewer):
    assert viewer.get("/ui/logout").status_code == 405
    assert viewer.get("/ui/jobs").status_code == 200

    viewer.post("/ui/logout")

    assert viewer.get("/ui/jobs").url == "/ui/login?next=/ui/jobs"
