import asyncio

from scheduler_app.api import deferred


async def test_a_large_reply_is_given_up_when_its_client_stops_reading(monkeypatch):
    monkeypatch.setattr(deferred, "STALL_TIMEOUT_S", 0.01)
    taken = []

    async def view(scope, receive, send):
        await send({"type": "http.response.body", "body": bytes(10 * 2**20)})

    async def receive():
        return {"type": "http.request"}

    async def stall(event):
        taken.append(event)
        await asyncio.Event().wait()

    await deferred.DeferringApp(view)({"path": "/", "query_string": b"", "headers": []}, receive, stall)

    assert [(len(event["body"]) < 2**20, event["more_body"]) for event in taken] == [(True, True)]
