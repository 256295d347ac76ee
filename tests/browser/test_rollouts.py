"""An operator releases a version and empties a node, with real agents and tasks."""

from playwright.sync_api import expect

from scheduler_app.spec.units import SECOND
from tests.browser.using import press, visit
from tests.control.rollouts import release
from tests.harness import eventually
from tests.jobs import service

QUICK = {"MinHealthyTime": SECOND // 10}
WEB = "/ui/jobs/web@default"


def running(server):
    return sorted((each["JobVersion"], each["NodeName"]) for each in server.allocations("web", "running"))


def test_a_restart_and_a_signal_reach_the_task(page, server):
    server.submit(service("traps", script="trap 'echo hung up' HUP; echo started; while :; do sleep 0.1; done"))
    [allocation] = eventually(lambda: server.allocations("traps", "running"))
    visit(page, f"/ui/allocations/{allocation['ID']}")
    expect(page.get_by_role("log")).to_have_text("started")

    press(page, "Signal")
    press(page, "Send signal")
    expect(page.get_by_role("log")).to_have_text("started hung up")
    press(page, "Restart")
    press(page, "Restart tasks")
    expect(page.get_by_role("log")).to_have_text("started hung up started")

    server.call("DELETE", "job/traps")
    expect(page.locator("h1")).to_contain_text("complete")


def test_a_canary_is_promoted_and_its_node_drained_while_another_tab_watches(page, server):
    [first] = eventually(lambda: server.get("nodes"))
    server.submit(release("old", 2, group={"Migrate": QUICK}, **QUICK))
    watcher = page.context.new_page()
    visit(watcher, WEB)
    title = watcher.locator("#rollout").get_by_role("heading", level=2)
    expect(title).to_have_text("Deployment of version 0 successful")

    server.submit(release("new", 2, group={"Migrate": QUICK}, Canary=1, **QUICK))
    expect(watcher.locator("h1")).to_have_text("web running awaits promotion")
    expect(watcher.locator("#rollout dd")).to_have_text(["1 canary", "2 old"])
    visit(page, WEB)
    press(page, "Promote")
    expect(title).to_have_text("Deployment of version 1 successful")
    eventually(lambda: running(server) == [(1, first["Name"])] * 2)

    # With nowhere to go yet, the drain waits halfway.
    visit(page, f"/ui/nodes/{first['ID']}")
    press(page, "Drain")
    press(page, "Drain node")
    expect(page.locator("#drain h2")).to_have_text("Draining: 1 of 2 allocations still here")
    server.agent("second")
    expect(page.locator("#ineligible")).to_be_visible()
    eventually(lambda: running(server) == [(1, "second")] * 2)
    expect(watcher.locator("#allocations tbody tr", has_text="second")).to_have_count(2)
    assert watcher.evaluate("window.neverReloaded")

    press(page, "Mark eligible")
    expect(page.locator("h1")).to_have_text(f"{first['Name']} ready")
