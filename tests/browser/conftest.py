import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser(chromium_binary, server):
    """While Playwright runs, so does an event loop, which Django, asyncio tests and the server's clean-up cannot bear.

    So it lasts for one module only, and ends before the server does.
    """
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_binary, args=_OFFLINE)


@pytest.fixture(scope="module")
def session(server):
    """The admin's session cookie."""
    return httpx.get(server.first_login_link(), trust_env=False, timeout=60).cookies["corral_session"]


@pytest.fixture
def page(browser, server, session):
    """Signed in. The test fails if the page logs an error that is left in `page.errors`, or the server crashes."""
    with browser.new_context(base_url=server.address) as context:
        context.add_cookies([{"name": "corral_session", "value": session, "url": server.address}])
        page = context.new_page()
        page.errors = []
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        yield page
        assert page.errors == []
    assert "Traceback" not in server.process.output
