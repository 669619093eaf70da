"""Real Chromium for the console's tests. `conftest.py` offers it as the `page` and `console` fixtures."""

import contextlib
import os
import re

from tests.support.programs import debian, npm

LINK = re.compile(r"http://\S+/console/login/[\w-]{43}")
OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
OFFLINE += ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
PATIENCE_MS = 60_000


@contextlib.contextmanager
def chromium(home):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE_MS)
    env = {"PATH": os.environ["PATH"], "HOME": str(home)}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=debian("chromium", "chromium"), args=OFFLINE, env=env)
        yield browser
        browser.close()


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def visit(page, path):
    """Go to another page of the console that `page` is logged in to."""
    page.goto(re.match(r".*/console/s/\w+", page.url)[0] + path)


def accessibility_faults(page):
    """What axe-core finds serious or critical on the page as it is now, and whether it scrolls sideways."""
    page.emulate_media(reduced_motion="reduce")  # a new card's buttons fade in, and have little contrast meanwhile
    page.locator(".ask:not(.closed) .answers button:disabled").first.wait_for(state="detached")
    page.evaluate((npm("axe", "axe-core@4.14.1") / "axe-core/axe.min.js").read_text())
    found = page.evaluate("axe.run({resultTypes: ['violations']}).then(result => result.violations)")
    faults = [
        f"{fault['id']}: {node['html'][:200]}"
        for fault in found
        if fault["impact"] in ("serious", "critical")
        for node in fault["nodes"][:3]
    ]
    return faults + ["scrolls sideways"] * page.evaluate("document.documentElement.scrollWidth > innerWidth")
