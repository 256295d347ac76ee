"""How long a change takes to reach an open tab: from sending the API call until the page's text shows it."""

import math
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from playwright.sync_api import Page as Tab
from playwright.sync_api import sync_playwright

from tests import jobs
from tests.browser.conftest import _OFFLINE
from tests.harness import Server

_REST_MS = 1_000  # Hints to a tab are spaced out, so a change close behind another would measure that.
_PATIENCE_MS = 10_000

# Leaves a promise of the time at which the text next appears or disappears, or of null if it does neither.
_WATCH = """([text, patience]) => {
  const shown = () => document.querySelector("main").textContent.includes(text), before = shown();
  window.flipped = new Promise((resolve) => {
    setTimeout(() => resolve(null), patience);
    new MutationObserver((_, observer) => {
      if (shown() === before) return;
      observer.disconnect();
      resolve(Date.now());
    }).observe(document.body, { subtree: true, childList: true, characterData: true });
  });
}"""


@dataclass(frozen=True)
class Push:
    name: str
    address: str
    text: str  # It comes or goes with the change. `{}` stands for the number of the run.
    change: Callable[[int], object]


def measure(server: Server, cookies: dict[str, str], runs: int) -> Iterator[tuple[str, list[float]]]:
    """The seconds that each run took, by case."""
    chromium = next(filter(None, map(shutil.which, ("chromium-headless-shell", "chromium", "chromium-browser"))), None)
    if chromium is None:
        raise SystemExit("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        context = playwright.chromium.launch(executable_path=chromium, args=_OFFLINE).new_context()
        context.add_cookies([{"name": name, "value": value, "url": server.address} for name, value in cookies.items()])
        tab = context.new_page()
        for push in _pushes(server):
            tab.goto(server.address + push.address)
            tab.wait_for_selector("#connection[data-state=Live]", state="attached")
            yield f"{push.address.partition('@')[0][:30]}: {push.name}", [_once(tab, push, run) for run in range(runs)]


def _once(tab: Tab, push: Push, run: int) -> float:
    tab.wait_for_timeout(_REST_MS)
    tab.evaluate(_WATCH, [push.text.format(run), _PATIENCE_MS])
    began = time.time()
    push.change(run)
    flipped = tab.evaluate("window.flipped")
    return math.inf if flipped is None else flipped / 1_000 - began


def _pushes(server: Server) -> list[Push]:
    node = next(each["ID"] for each in server.get("nodes") if each["Name"] == "batch-0001")
    rollout = server.get("job/storefront/deployment")["ID"]
    gpus = {"Resources": {"Devices": [{"Name": "gpu", "Count": 8}]}}

    def submitting(name: str, address: str, **fields: object) -> Push:
        """The name sorts first."""
        text = f"0-{name}-{{}}"
        return Push(
            "a job is submitted", address, text, lambda run: server.submit(jobs.batch(text.format(run), **fields))
        )

    def set_variable(run: int) -> None:
        server.call("PUT", f"var/0-pushed/{run}", {"Items": {"value": "1"}})

    def set_eligibility(run: int) -> None:
        server.call(
            "PUT", f"node/{node}/eligibility", {"NodeID": node, "Eligibility": "eligible" if run % 2 else "ineligible"}
        )

    def pause(path: str, **body: str) -> Callable[[int], object]:
        return lambda run: server.call("PUT", path, {"Pause": not run % 2, **body})

    return [
        submitting("overview", "/ui/"),
        submitting("jobs", "/ui/jobs"),
        submitting("evaluations", "/ui/evaluations"),
        submitting("queue", "/ui/queue", NodePool="gpu", Priority=90, task=gpus),
        Push(
            "its deployment is paused",
            "/ui/jobs/storefront@default",
            "Resume",
            pause(f"deployment/pause/{rollout}", DeploymentID=rollout),
        ),
        Push("it is set aside", f"/ui/nodes/{node}", "Mark eligible", set_eligibility),
        Push("it is paused", "/ui/stacks/platform@default", "It is paused", pause("stack/platform/pause")),
        Push("one is set", "/ui/variables", "0-pushed/{}", set_variable),
    ]
