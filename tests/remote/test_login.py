import asyncio
import time

import httpx2
import pytest
from starlette.responses import JSONResponse, RedirectResponse, Response

from sutler.connectors.mcp.oauth.flow import Choices, log_in
from sutler.connectors.mcp.oauth.loopback import Loopback
from sutler.core.errors import NeedsInput, SutlerError
from tests.remote.driving import until
from tests.remote.sites import Issuer, streamable

pytestmark = pytest.mark.anyio

PATHS = {"authorization": "authorize", "token": "token", "registration": "register"}


@pytest.fixture
def issuer():
    return Issuer()


@pytest.fixture
def site(serve, issuer):
    return serve(issuer.app)


@pytest.fixture
async def record(site, plan):
    return await plan(f"{site.origin}/mcp")


async def browse(runtime, record, change=lambda query: query):
    """Logs in as a browser would; returns the query that the owner was sent off with."""
    visited = []
    browser = httpx2.AsyncClient(follow_redirects=True, trust_env=False, verify=False)
    async with Loopback() as loopback, browser:

        async def show(url):
            visited.append(url)

        async def receive(state):
            reply = loopback.expect(state)
            assert (await browser.get(f"{loopback.redirect_uri}?code=planted&state=other")).status_code == 404
            assert (await browser.get(visited[0])).status_code == 200
            return change(await reply)

        await log_in(runtime, record, loopback.redirect_uri, show, receive, Choices())
    return httpx2.URL(visited[0]).params


async def test_a_401_asks_for_a_login_which_then_works_and_is_never_shown(runtime, record, connect, issuer):
    with pytest.raises(NeedsInput) as raised:
        await connect(record)
    assert [(item.name, item.kind, item.secret) for item in raised.value.missing] == [("login", "login", True)]
    assert "sutler login far" in raised.value.next
    query = await browse(runtime, record)
    assert (query["scope"], query["resource"]) == ("use", record.origin)
    assert await (await connect(record)).call("echo", text="in") == "in"
    for token in (*issuer.access, *issuer.refresh):
        assert runtime.secrets.redact(token) == "[redacted]"
        assert token not in runtime.home.audit.read_text()


async def test_parallel_calls_that_get_401_cause_one_refresh(runtime, make_runtime, record, connect, issuer):
    await browse(runtime, record)
    connections = [await connect(record), await connect(record, on=make_runtime())]
    issuer.access.clear()
    calls = [far.call("echo", text=text) for far in connections for text in "abc"]
    assert await asyncio.gather(*calls) == list("abcabc")
    assert issuer.refreshes == 1


async def test_after_a_restart_an_expired_token_is_refreshed_unsent(
    runtime, make_runtime, record, connect, issuer, site
):
    await browse(runtime, record)
    (old,) = issuer.access
    await connect(record, on=make_runtime(clock=lambda: time.time() + 4000))
    assert issuer.refreshes == 1
    assert not any(old in seen.headers.get("authorization", "") for seen in site.seen)


async def test_cancelling_a_call_in_mid_refresh_does_not_lose_the_login(runtime, record, connect, issuer):
    await browse(runtime, record)
    far = await connect(record)
    issuer.access.clear()
    call = asyncio.create_task(far.call("echo", text="x"))
    await until(lambda: issuer.refreshes)
    call.cancel()
    await far.source.close()
    await connect(record)
    assert issuer.refreshes == 1


async def test_an_outage_keeps_the_login_and_a_revoked_one_asks_again(runtime, record, connect, issuer, site):
    await browse(runtime, record)
    far = await connect(record)
    issuer.access.clear()
    site.front = lambda seen: Response(status_code=503) if seen.path == "/token" else None
    with pytest.raises(SutlerError, match="503"):
        await far.call("echo", text="x")
    site.front = None
    assert await far.call("echo", text="back") == "back"
    issuer.access.clear()
    issuer.refresh.clear()
    for _ in range(2):
        with pytest.raises(NeedsInput, match="expired or was revoked"):
            await far.call("echo", text="x")
    assert issuer.refreshes == 2
    await browse(runtime, record)
    assert await far.call("echo", text="again") == "again"


async def test_the_next_login_adds_the_scope_that_a_call_lacked(runtime, record, connect, site):
    await browse(runtime, record)
    far, wider = await connect(record), {"WWW-Authenticate": 'Bearer error="insufficient_scope", scope="write"'}
    site.front = lambda seen: Response(None, 403, wider) if seen.rpc.get("method") == "tools/call" else None
    with pytest.raises(NeedsInput, match="more permissions: write"):
        await far.call("echo", text="x")
    assert (await browse(runtime, record))["scope"] == "use write"


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda query: query | {"iss": "https://other.test"}, "issuer"),
        (lambda query: query | {"state": "other"}, "another login"),
        (lambda query: {"state": query["state"], "error": "access_denied"}, "access_denied"),
    ],
)
async def test_a_wrong_redirect_stores_nothing(runtime, record, site, change, said):
    with pytest.raises(SutlerError, match=said):
        await browse(runtime, record, change)
    assert runtime.secrets.names(record.identity) == []
    assert not any(seen.path == "/token" for seen in site.seen)


async def test_no_address_that_a_server_names_leads_to_an_ungranted_private_one(runtime, record, site, serve):
    private = serve(streamable())
    resource, server = "/.well-known/oauth-protected-resource/mcp", "/.well-known/oauth-authorization-server"
    endpoints = {f"{name}_endpoint": f"{site.origin}/{path}" for name, path in PATHS.items()}
    metadata = endpoints | {"issuer": site.origin, "code_challenge_methods_supported": ["S256"]}
    for there in (private.origin, f"https://localhost:{private.port}"):
        for path, response in [
            ("/mcp", Response(None, 401, {"WWW-Authenticate": f'Bearer resource_metadata="{there}/x"'})),
            (resource, RedirectResponse(there)),
            (resource, JSONResponse({"resource": record.origin, "authorization_servers": [there]})),
            *((server, JSONResponse(metadata | {name: f"{there}/x"})) for name in endpoints),
        ]:
            site.front = lambda seen, path=path, response=response: response if seen.path == path else None
            with pytest.raises(SutlerError) as raised:
                await browse(runtime, record)
            assert raised.value.code == "address_refused"
            assert raised.value.details["grant"].endswith(f":{private.port}")
    assert private.seen == []


async def test_a_server_without_oauth_says_so(runtime, serve, plan):
    site = serve(streamable(), front=lambda _: Response(status_code=401))
    with pytest.raises(SutlerError, match="offers no OAuth login"):
        await browse(runtime, await plan(f"{site.origin}/mcp"))
