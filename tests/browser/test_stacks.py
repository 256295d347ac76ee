"""An operator watches a stack's graph follow a real server, and goes from it to a resource by keyboard."""

from playwright.sync_api import expect

from tests.browser.using import visit
from tests.control.stacks import job, variable, written
from tests.jobs import batch


def test_the_graph_changes_live_and_keeps_the_focus(page, server):
    resources = job(batch("migrate", script="true")), variable("db", "1", "job.migrate")
    server.call("PUT", "stacks", {"Stack": written(*resources)})
    server.call("PUT", "stack/shop/pause")
    server.call("PUT", "stack/shop/release")
    visit(page, "/ui/stacks/shop@default")
    states = page.locator("#graph .box tspan")
    expect(states).to_have_text(["pending", "pending"])
    page.locator("#graph .box").first.focus()
    page.keyboard.press("Tab")

    server.call("PUT", "stack/shop/pause", {"Pause": False})

    expect(states).to_have_text(["deployed", "deployed"])
    assert page.evaluate("window.neverReloaded")
    page.keyboard.press("Enter")
    expect(page.locator("#subject > h2")).to_have_text("variable.db deployed")
