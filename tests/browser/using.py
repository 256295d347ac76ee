from playwright.sync_api import expect


def visit(page, path):
    """Marks the document, so that a test can tell that it was never loaded again."""
    page.goto(path)
    expect(page.locator("#connection")).to_have_text("Live")
    page.evaluate("window.neverReloaded = true")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()
