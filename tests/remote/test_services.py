"""The catalog's services, against servers on loopback. No real service is contacted."""

import pytest
from msgspec.structs import replace
from starlette.responses import Response

from sutler.app import App
from sutler.broker.operations.planning import request_for
from sutler.connectors.mcp.http.connector import RemoteConnector
from sutler.core.access import Access
from sutler.core.context import Context
from sutler.core.entry import Package
from sutler.core.errors import NeedsInput, SutlerError
from sutler.core.source import AddRequest
from sutler.discovery.cards import needs
from sutler.discovery.catalog.starters import starters
from sutler.packages.inputs import PLACEHOLDER, looks_secret
from tests.remote.sites import streamable
from tests.support.scratch import text

pytestmark = pytest.mark.anyio

CONTEXT = Context(host="test", project=None, door="tool")


def test_each_service_says_where_its_keys_are_made_and_where_they_may_go():
    for starter in (one for one in starters().values() if one.service):
        service, route = starter.service, starter.entry.routes()[0]
        wanted = needs(route)
        assert service.products and service.sources, starter.name
        assert bool(wanted.secrets) == (service.login == "key"), starter.name
        assert service.key_page or service.login in ("oauth", "none"), starter.name
        assert all(service.key_page in key.description for key in wanted.secrets), starter.name
        assert not any(map(looks_secret, wanted.known)), starter.name
        if isinstance(route, Package):
            assert (starter.hosts or service.sites) and not starter.network, starter.name
            assert set(PLACEHOLDER.findall(" ".join(service.sites))) <= set(wanted.known), starter.name
        else:
            assert route.url.startswith(("https://", "{")), starter.name


async def test_a_starter_that_works_on_files_reads_the_project_offline_unless_the_add_says_otherwise(runtime, sutler):
    broker, here = App(runtime).broker, replace(CONTEXT, project=sutler.project)

    async def access(name, context=here, given=None):
        return (await request_for(broker, context, f"sutler.starter/{name}", None, {}, given)).access

    assert await access("git") == await access("pdf") == Access(read=(str(sutler.project),))
    assert await access("git", replace(here, project=None)) == await access("git", given=Access()) == Access()
    assert await access("fetch") == Access(network=("*",)) and await access("time") == Access()
    await broker.close()


async def test_a_package_reaches_only_its_service_unless_the_add_says_otherwise(runtime):
    broker = App(runtime).broker

    async def network(name, access=None, **settings):
        request = await request_for(broker, CONTEXT, f"sutler.starter/{name}", None, settings, access)
        return request.access.network

    assert (await request_for(broker, CONTEXT, "sutler.starter/github", None, {}, None)).alias == "github"
    assert await network("asana") == ("app.asana.com",)
    assert await network("asana", Access()) == ()
    assert await network("jira-data-center", jira_url="https://Jira.example.com/x") == ("jira.example.com:443",)
    assert await network("jira-data-center") == ()
    assert await network("redis", REDIS_PORT=7000) == ("localhost:7000",)
    for unusable in ("jira.example.com", "https://*", "https://jira.example.com:port", ""):
        with pytest.raises(SutlerError, match=r"JIRA_URL|one host|not a host"):
            await network("jira-data-center", JIRA_URL=unusable)
    await broker.close()


async def test_a_remote_that_needs_an_application_says_where_to_register_it(runtime, serve, connect):
    site, starter = serve(streamable(), front=lambda _: Response(status_code=401)), starters()["sutler.starter/box"]
    route = replace(starter.entry.remotes[0], url=f"{site.origin}/mcp")
    request = AddRequest(scheme="mcp", target=route.url, alias="box", settings={}, access=None, route=route)
    with pytest.raises(NeedsInput) as refused:
        await connect(await RemoteConnector(runtime).plan(request, CONTEXT))
    [login] = refused.value.missing
    assert "--client-id" in login.description and starter.service.key_page in login.description


@pytest.mark.heavy
def test_a_remote_asks_for_its_key_and_is_then_sent_it(sutler, serve):
    site, host = serve(streamable(streamable_http_path="/mcp-server/http")), sutler.serve()
    add = {"identifier": "sutler.starter/n8n", "settings": {"site": site.origin}}
    asked = host.answer("capability_add", **add)
    assert "sutler secret set n8n N8N_MCP_TOKEN" in asked["next"]
    assert "Instance-level MCP" in asked["missing"][0]["description"] and site.seen == []
    assert sutler.on_terminal("secret", "set", "n8n", "N8N_MCP_TOKEN", typed=[("hidden", "the-key")]).returncode == 0
    assert host.answer("capability_add", **add)["status"] == "ok"
    assert text(host.invoke("n8n.echo", {"text": "in"})) == "in"
    assert site.seen[-1].headers["authorization"] == "Bearer the-key"
