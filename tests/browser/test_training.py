"""An operator switches a queue on and watches it move, with a real agent and declared GPUs."""

from playwright.sync_api import expect

from tests.browser.using import press, visit
from tests.control.training import training
from tests.harness import eventually


def holding(name, slots):
    written = training(name, slots)
    written["TaskGroups"][0]["Tasks"][0]["Config"]["args"] = ["-c", "exec sleep 600"]
    return written


def test_the_queue_and_the_slot_map_follow_the_work(page, server):
    server.agent("big", "--gpus", 2)
    visit(page, "/ui/queue")
    press(page, "Switch on")
    press(page, "Save queue")
    expect(page.locator("#pool-default header")).to_contain_text("2 of 2 GPUs free")
    visit(page, "/ui/queue")
    node = page.context.new_page()
    visit(node, f"/ui/nodes/{server.node('big')['ID']}")

    server.submit(holding("first", 1))
    eventually(lambda: server.allocations("first"))
    server.submit(holding("second", 2))
    expect(page.locator("#pool-default .reason")).to_contain_text("It is next, and waits for room for 2 GPUs")
    expect(node.locator("#gpus .holder")).to_have_text(["first.g[0] 100%", "Free100%"])

    server.call("DELETE", "job/first")
    expect(page.locator("#pool-default tbody tr")).to_have_count(0)
    expect(node.locator("#gpus .holder")).to_have_text(["second.g[0] 100%"] * 2)
    assert page.evaluate("window.neverReloaded")
    assert node.evaluate("window.neverReloaded")
