import orjson
import pytest
from django.test import Client


class Api:
    """Django's test client, sending what the nomad CLI sends: JSON with no Content-Type."""

    def __init__(self, token):
        self._client = Client(enforce_csrf_checks=True, headers={"X-Nomad-Token": token} if token else {})

    def get(self, path, **params):
        return self._client.get(f"/v1/{path}", params)

    def put(self, path, body=b"", method="PUT", **extra):
        data = body if isinstance(body, bytes) else orjson.dumps(body)
        return self._client.generic(method, f"/v1/{path}", data, content_type="", **extra)

    def delete(self, path):
        return self._client.delete(f"/v1/{path}")


@pytest.fixture
def api_as(cluster):
    return Api


@pytest.fixture
def api(cluster):
    return Api(cluster.token)
