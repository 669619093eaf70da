"""The catalog, and the add form before and after a failure."""

import re

import pytest

from sutler.app import App
from sutler.console import catalog
from sutler.discovery.catalog.libraries import libraries
from sutler.discovery.catalog.starters import starters
from tests.console.owner import MARKUP
from tests.support.registry import Registry, npm, record
from tests.support.scratch import fixture_command

pytestmark = pytest.mark.anyio

REMOTE = [{"type": "streamable-http", "url": "https://{team}.example.com/mcp"}]
MISFILED = [{"type": "named", "name": "--folder", "isRequired": True}]
ENTRIES = [
    record("com.example/pinned", MARKUP, "6.0.0", packages=npm("pinned", runtimeArguments=MISFILED), remotes=REMOTE),
    record("com.example/moving", version="6.0.0", packages=npm("moving", version="latest")),
    record("com.example/image", packages=[{"registryType": "oci", "identifier": "image"}]),
]


@pytest.fixture
async def app(make_runtime):
    with Registry(ENTRIES) as registry:
        app = App(make_runtime(registry_url=registry.url))
        yield app
        await app.broker.close()


def fields(page):
    """What the form would send untouched, without the empty fields."""
    inputs = [given for tag, given in page.tags if tag == "input"]
    sent = {one["name"]: one["value"] for one in inputs if one.get("type") in (None, "hidden") or "checked" in one}
    sent |= dict(re.findall(r'<textarea name="(\w+)"[^>]*>([^<]*)', page.html))
    return {name: value for name, value in sent.items() if value}


def required(page):
    return [given["name"] for _, given in page.tags if "required" in given]


async def test_the_form_is_about_the_route_and_the_version_that_would_run(owner):
    page = await owner.open("/add?identifier=com.example/pinned")
    assert "Version1.0.0" in page.text and "6.0.0" not in page.text and MARKUP in page.text
    assert required(page) == ["identifier", "setting:--folder"]
    page = await owner.open("/add?identifier=remote:com.example/pinned@6.0.0")
    assert "Version" not in page.text and required(page) == ["identifier", "setting:team"]
    assert "Versionthe newest" in (await owner.open("/add?identifier=com.example/moving")).text
    assert "published only as oci" in (await owner.open("/add?identifier=com.example/image")).text


async def test_a_catalog_entrys_form_starts_from_its_least_access(owner, sutler):
    least = {
        "time": {"access": "chosen"},
        "excel": {"access": "chosen", "read": str(sutler.project)},
        "fetch": {"access": "chosen", "internet": "yes"},
        "postgres": {"access": "chosen", "hosts": "localhost:5432"},
        "grafana": {"access": "usual"},
        "prometheus": {"access": "usual", "setting:PROMETHEUS_URL": "http://localhost:9090"},
    }
    for name, access in least.items():
        identifier = f"sutler.starter/{name}"
        assert fields(await owner.open(f"/add?identifier={identifier}")) == {"identifier": identifier} | access


def test_every_entry_is_under_a_topic_and_only_one_with_no_network_is_called_local():
    listed = {one.identifier: one for entries in catalog.by_topic().values() for one in entries}
    assert listed.keys() == starters().keys() | libraries().keys()
    for name, starter in starters().items():
        least = starter.least_access(None)
        assert listed[name].is_local == bool(least and not least.network), name
    assert listed["sutler.starter/notion"].data == "Goes to mcp.notion.com"
    assert listed["sutler.starter/grafana"].needs == ["a key", "the setting GRAFANA_URL"]


async def test_an_add_that_waits_leads_back_to_its_filled_form(owner, sutler):
    sent = {"identifier": fixture_command(), "setting:MODE": "a", "access": "chosen", "write": str(sutler.project)}
    asking = await owner.act(("/add", {}), **sent)
    assert fields(await owner.open(next(link for link in asking.links if "job=" in link))) == sent
