from playwright.sync_api import expect

from tests.browser.accessibility import assert_accessible
from tests.browser.using import press

SOURCE = """job "web" {
  update {
    min_healthy_time = "100ms"
  }
  task "main" {
    driver = "raw_exec"
    config {
      command = "/bin/sleep"
      args    = ["600"]
    }
    resources {
      memory = 1
    }
  }
}"""


def test_a_job_is_mended_by_line_then_run_and_restarted(page):
    page.goto("/ui/submit")
    page.get_by_label("Job file").fill(SOURCE)
    press(page, "Plan")
    press(page, "Line 12")
    page.keyboard.type("memory = 32")
    press(page, "Plan")
    expect(page.locator("#placements")).to_contain_text("main[0]")
    press(page, "Run")
    expect(page.locator("#health h2")).to_have_text("Healthy")

    press(page, "Restart")
    press(page, "Restart job")

    bars = page.locator("#timeline .lane a")
    expect(bars).to_have_count(2)
    expect(page.locator("#health h2")).to_have_text("Healthy")
    assert_accessible(page)
    bars.first.click()
    expect(page.locator("h1")).to_contain_text("complete")
