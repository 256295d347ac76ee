from axe_playwright_python.sync_playwright import Axe

from tests.soak import SOAKING

# To preload, axe would fetch the style sheets again. "region" is slow, and never serious.
_OPTIONS = {"resultTypes": ["violations"], "preload": False, "rules": {"region": {"enabled": False}}}
# Its time grows with the elements, and a long table repeats itself.
_CONTEXT = None if SOAKING else {"exclude": [["tbody > tr:nth-child(n+9)"]]}


def faults_of(page):
    """The serious and critical faults that axe finds in the page as it now stands, one for each element."""
    return [
        f"{rule['id']}: {node['target'][0]}\n  {node['html'][:200]}\n  {' '.join(node['failureSummary'].split())}"
        for rule in Axe().run(page, _CONTEXT, _OPTIONS).response["violations"]
        for node in rule["nodes"]
        if node["impact"] in ("serious", "critical")
    ]


def assert_accessible(page):
    faults = faults_of(page)
    assert not faults, f"{page.url} has {len(faults)} accessibility faults:\n" + "\n".join(faults[:20])
