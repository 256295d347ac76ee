"""An operator sees trouble come and go on the overview, and reaches it by keyboard."""

from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible
from tests.browser.using import visit
from tests.jobs import service

MARKUP = "<b>x</b>"


def test_trouble_appears_live_and_the_search_box_leads_to_it(page, server):
    visit(page, "/")
    expect(page.get_by_role("link", name="Try the example")).to_be_visible()
    page.keyboard.press("/")
    box = page.get_by_role("combobox", name="Name or ID")
    expect(box).to_be_focused()

    for name in ("huge", f"huge{MARKUP}"):
        server.call("PUT", "jobs", {"Job": service(name, memory=10_000_000)})

    expect(page.locator(".concerns > li")).to_contain_text(["could not be placed"] * 2)
    assert page.evaluate("window.neverReloaded")
    page.keyboard.type("hug")
    expect(page.get_by_role("option")).to_have_count(2)
    page.keyboard.press("ArrowDown")
    expect(page.get_by_role("option", selected=True)).to_contain_text(MARKUP)
    assert_accessible(page)
    page.keyboard.press("Escape")
    assert_accessible(page)

    visit(page, "/ui/jobs")
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.press("Control+k")
    page.keyboard.type("huge\n")  # Without waiting for the results.
    expect(page).to_have_url("/ui/jobs/huge@default")
