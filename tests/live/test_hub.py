import asyncio

import pytest

from scheduler_app.live import hub as module
from scheduler_app.live.hub import Hub, broadcast


@pytest.fixture
async def hub():
    made = Hub()
    running = asyncio.create_task(made.run())
    heard = asyncio.Event()
    made.on("echo", lambda _: heard.set())

    async def say(*messages):
        heard.clear()
        for message in (*messages, {"type": "echo"}):
            await broadcast(message)
        await heard.wait()

    made.say = say
    await asyncio.sleep(0)
    await say(pulse(1))
    yield made
    running.cancel()


def change(index, *topics):
    return {"type": "change", "index": index, "topics": list(topics)}


def pulse(index):
    return {"type": "pulse", "index": index}


async def test_a_change_wakes_the_watchers_of_its_topics_once_and_no_others(hub):
    woken = []
    with hub.watching(["a", "b"], lambda: woken.append("ab")), hub.watching(["c"], lambda: woken.append("c")):
        await hub.say(change(2, "a", "b"))
    await hub.say(change(3, "a"))

    assert woken == ["ab"]


async def test_a_change_between_a_read_and_its_watch_is_not_missed(hub):
    mark = hub.mark

    await hub.say(change(2, "a"), change(3, "b"))

    assert (hub.changed_since(mark, ["a"]), hub.changed_since(mark, ["c"])) == (True, False)
    assert not hub.changed_since(hub.mark, ["a"])


async def test_a_mark_that_is_too_old_to_check_counts_as_changed(hub):
    mark = hub.mark

    await hub.say(*(change(index, "other") for index in range(2, 400)))

    assert hub.changed_since(mark, ["a"])


@pytest.mark.parametrize(("late", "wakes"), [([], 1), ([change(3, "other")], 0)], ids=["lost", "only late"])
async def test_a_lost_change_wakes_everyone_a_pulse_later(hub, late, wakes):
    woken = []
    with hub.watching(["a"], lambda: woken.append("a")):
        await hub.say(change(2, "other"), change(4, "other"), pulse(4), *late, pulse(4), pulse(4))

    assert len(woken) == wakes


async def test_watchers_are_woken_from_time_to_time_while_the_channel_layer_is_away(monkeypatch):
    async def refuse():
        raise ConnectionError

    monkeypatch.setattr(module._layer(), "new_channel", refuse)
    monkeypatch.setattr(module, "SILENCE_S", 0.02)
    monkeypatch.setattr(module, "_RETRY_S", 0.01)
    deaf, woken = Hub(), asyncio.Queue()
    running = asyncio.create_task(deaf.run())

    with deaf.watching(["a"], lambda: woken.put_nowait("a")):
        assert [await asyncio.wait_for(woken.get(), 20) for _ in range(2)] == ["a", "a"]
    running.cancel()
