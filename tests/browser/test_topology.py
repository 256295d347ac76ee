"""An operator finds nodes in the topology, asks what draining them would do, and drains them."""

from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible
from tests.browser.using import press, visit
from tests.harness import eventually
from tests.jobs import service


def test_nodes_are_picked_by_keyboard_forecast_and_drained(page, server):
    server.spawn("simulate", "simulate", "--nodes", 52, "--racks", 26, "--pool", "many")
    eventually(lambda: sum(node["NodePool"] == "many" for node in server.get("nodes")) == 52)
    visit(page, "/ui/topology?pool=many")
    expect(page.locator(".cells a")).to_have_count(52)
    on_rack = {"LTarget": "${meta.rack}", "Operand": "=", "RTarget": "r0"}
    server.submit(service(NodePool="many", Constraints=[on_rack]))
    page.get_by_label("Group by").select_option("meta.rack")
    rack = page.get_by_role("group", name="Nodes of r0", exact=True).get_by_role("link")
    expect(page.locator(".cells a:not(.a0)")).to_have_count(1)

    rack.first.focus()
    for key in ("Space", "ArrowRight", "Space"):
        page.keyboard.press(key)
    expect(page.locator("#picked")).to_contain_text("2 nodes picked")
    assert_accessible(page)
    page.get_by_role("link", name="r0", exact=True).click()
    expect(page.locator(".pick:checked")).to_have_count(2)
    expect(page.get_by_role("link", name="web.g[0]: 32 MB")).to_be_visible()
    assert_accessible(page)

    press(page, "What if I drain them?")
    expect(page.locator("#verdict")).to_contain_text("1 allocation would have nowhere to go")
    assert_accessible(page)
    press(page, "Drain")
    press(page, "Start the drain")
    expect(page.get_by_text("Started to drain 2 nodes.")).to_be_visible()
    assert sum(node["SchedulingEligibility"] == "ineligible" for node in server.get("nodes")) == 2
