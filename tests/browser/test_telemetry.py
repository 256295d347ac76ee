from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible
from tests.browser.using import visit
from tests.jobs import service

SCRIPT = r"printf '<img src=x> \033[2J%s\n' $NOMAD_ALLOC_INDEX; echo oops >&2; exec sleep 600"


def test_a_jobs_logs_are_merged_as_it_grows_and_its_usage_is_charted(page, server):
    sockets = []
    page.on("websocket", lambda socket: sockets.append(socket))
    server.submit(service(script=SCRIPT))
    visit(page, "/ui/jobs/web@default/logs")
    lines = page.locator("merged-logs [role=log] > div")
    expect(lines.filter(has_text=r"<img src=x> \x1b[2J0")).to_contain_text("g[0] main")

    server.submit(service(script=SCRIPT, count=2))
    expect(lines.filter(has_text=r"<img src=x> \x1b[2J1")).to_contain_text("g[1] main")
    expect(lines).to_have_count(4)
    page.locator("#filters [name=q]").fill("OOPS")
    expect(lines.locator("span")).to_have_text(["oops", "oops"])
    expect(page).to_have_url("/ui/jobs/web@default/logs?q=OOPS")
    assert len(sockets) == 1
    assert_accessible(page)

    visit(page, "/ui/jobs/web@default/usage")
    expect(page.locator("[data-measure=MemoryMB] header")).to_contain_text("of 64 MB", timeout=90_000)
    assert_accessible(page)
    page.get_by_role("link", name="g[1]").click()
    expect(page.locator("[data-measure=CPU] header")).to_contain_text("of 50 MHz")
