from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible


def test_an_admin_hands_out_access_and_watches_it_in_the_audit_log(page, server):
    log = page.context.new_page()
    log.goto("/ui/audit")
    log.get_by_role("searchbox", name="Search the log").fill("ada")
    expect(log.get_by_text("Nothing matches")).to_be_visible()

    page.goto("/ui/access/users/new")
    page.get_by_label("Username").fill("ada")
    page.get_by_label("Namespace", exact=True).fill("search")
    assert_accessible(page)
    page.get_by_role("button", name="Create user").click()
    expect(page.locator("#secret")).to_contain_text(f"{server.address}/ui/login/")
    expect(log.get_by_role("row").filter(has_text="create user")).to_contain_text("groups: search-viewer")
    assert_accessible(log)

    page.goto("/ui/access/policy/search-viewer/edit")
    page.get_by_label("Rules").fill('node {\n  policy = "raed"\n}')
    page.get_by_role("button", name="Save policy").click()
    expect(page.locator(".gutter div").nth(1)).to_have_class("faulty")
    assert_accessible(page)

    page.goto("/ui/access/users")
    page.get_by_role("link", name="ada").click()
    page.get_by_role("button", name="Delete", exact=True).click()
    page.get_by_role("button", name="Delete user").click()
    expect(log.get_by_role("row").filter(has_text="delete user")).to_be_visible()
