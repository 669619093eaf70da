"""Finding, adding and updating a source, and logging in to one, in real Chromium."""

import httpx2
import pytest
from playwright.sync_api import expect

from tests.broker.notes import CODE, notes_command
from tests.console.browser import accessibility_faults, press, visit
from tests.remote import providers

pytestmark = pytest.mark.heavy

ONE_OF = """
import argparse, json, os
either = (parser := argparse.ArgumentParser()).add_mutually_exclusive_group(required=True)
either.add_argument("--file"), either.add_argument("--url")
parser.parse_args()
assert json.loads(os.environ["TEAMS"]) == {"blue": [1, 2]}
"""


def test_the_owner_finds_an_entry_in_the_catalog_and_adds_it(console, sutler):
    page = console()
    visit(page, "/search")
    shown = page.locator("[data-kind]:visible h3")
    page.get_by_role("heading", name="Databases").click()
    page.get_by_label("Services", exact=True).check()
    expect(shown.first).to_have_text("algolia")
    page.get_by_label("Data stays on this machine").check()
    expect(page.get_by_text("Nothing in the catalog")).to_be_visible()
    page.get_by_label("All", exact=True).check()
    page.get_by_role("searchbox").fill("Excel")
    expect(shown.first).to_have_text("excel")
    assert accessibility_faults(page) == []
    page.get_by_label("Add sutler.starter/excel").click()
    expect(page.get_by_label("Folders to read")).to_have_value(str(sutler.project))
    expect(page.get_by_label("The public internet")).not_to_be_checked()
    assert accessibility_faults(page) == []

    visit(page, "/search")
    page.get_by_role("searchbox").fill("checksums of my files")
    page.get_by_label("Add library:hashlib").click()
    press(page, "Add and test")
    expect(page.get_by_text("Added written.hashlib")).to_be_visible()
    visit(page, "/search")
    page.get_by_role("searchbox").fill("hashlib")
    expect(page.locator("[data-kind]:visible")).to_contain_text("connected")
    page.get_by_label("Open library:hashlib").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("written.hashlib")


def test_a_failed_add_is_corrected_in_its_form_and_an_update_says_what_changed(console, sutler):
    command, script = notes_command(sutler.project), sutler.project / "notes.py"
    script.write_text(ONE_OF + CODE)
    page = console()
    visit(page, "/add")
    page.get_by_label("What to add").fill(command)
    page.get_by_label("Alias").fill("fs")
    page.get_by_text("More settings").click()
    page.get_by_label("Other settings").fill('TEAMS={"blue": [1, 2]')
    press(page, "Add and verify")
    expect(page.get_by_role("alert").filter(has_text="TEAMS is not valid JSON")).to_be_visible()
    page.get_by_label("Other settings").fill('TEAMS={"blue": [1, 2]}')
    press(page, "Add and verify")
    expect(page.get_by_text("belongs to a built-in group")).to_be_visible()
    page.get_by_label("Alias").fill("notes")
    press(page, "Try again")
    one_of = page.get_by_role("group", name="Fill in one of these")
    one_of.get_by_label("--file").fill("a.txt")
    expect(one_of.locator("input:not([required])")).to_have_count(2)
    assert accessibility_faults(page) == []
    press(page, "Try again")
    page.get_by_role("link", name="Open notes").click()
    press(page, "Update")
    expect(page.get_by_text("notes is up to date")).to_be_visible()
    script.write_text(ONE_OF + CODE.replace('{"name": "keep"}', '{"name": "store"}'))
    page.get_by_role("link", name="Open notes").click()
    press(page, "Update")
    expect(page.get_by_role("listitem")).to_have_text(["1 tool added: store", "1 tool removed: keep"])


def test_a_login_that_stops_is_given_its_options_on_the_page(console, sutler):
    sutler.configure(autonomy="full")
    provider = sutler.cleanup.enter_context(providers.MockProvider(**providers.slack()))
    page = console()
    visit(page, "/add")
    page.get_by_label("What to add").fill(f"mcp:{provider.url}/mcp")
    press(page, "Add and verify")
    press(page, "Log in")
    expect(page.get_by_text("add --trust-issuer")).to_be_visible()
    assert accessibility_faults(page) == []
    page.get_by_label("--trust-issuer").check()
    page.get_by_label("--client-secret").fill("the-applications-secret")
    press(page, "Try again")
    expect(page.get_by_text("client ID is missing")).to_be_visible()
    assert "the-applications-secret" not in page.content()
    given = {"--client-id": "mine", "--redirect-uri": f"http://localhost{providers.CALLBACK}", "--scope": "a b"}
    for option, value in (given | {"--param": "team=blue\nresource="}).items():
        page.get_by_label(option).fill(value)
    press(page, "Try again")
    link = page.get_by_role("link", name="Continue at").get_attribute("href")
    httpx2.get(link, trust_env=False, follow_redirects=True)
    expect(page.get_by_text("Logged in at")).to_be_visible()
    asked = [provider.asked.get(name) for name in ("client_id", "scope", "team", "resource")]
    assert asked == ["mine", "a b", "blue", None]
