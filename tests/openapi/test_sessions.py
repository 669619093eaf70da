"""What an ordinary HTTP client does between calls: cookies, fixed headers and redirects."""

import json
from pathlib import Path

import msgspec
import pytest

from sutler.broker.editing.change import Change
from sutler.broker.operations.add import add
from sutler.broker.operations.edit import apply_edit, draft_edit
from sutler.broker.operations.verify import verify
from sutler.core.errors import NeedsInput, SutlerError
from tests.openapi.service import Service, document, operation, parameter
from tests.openapi.test_credentials import BEARER, SECRET, client_flow, key, secured

pytestmark = pytest.mark.anyio
SESSION = "0a1b2c3d4e"
PATHS = {"/x": {"get": operation(), "post": operation(name="write")}, "/login": {"post": operation(name="login")}}


def sets(cookie, status=200, **headers):
    return status, {"Set-Cookie": cookie, **headers}, {}


def redirect(location):
    return 302, {"Location": location}, b""


def behind(header, value, content, status=401):
    return lambda request: (200, {}, content) if request.headers[header] == value else (status, {}, {})


async def test_a_logins_cookie_is_sent_and_never_shown(agent, service):
    service.replies["/login"] = sets(f"id={SESSION}; Path=/; HttpOnly; Secure", 303, Location=f"/x;id={SESSION}")
    service.replies["/x"] = lambda request: (200, {}, [request.headers["cookie"], SESSION])
    needs_it = {"/x": {"get": operation(parameter("id", "cookie", required=True))}}
    await agent.add(document(PATHS | needs_it, service.url))
    replies = [await agent.call("login"), await agent.call()]
    assert service.last.headers["cookie"] == f"id={SESSION}"
    service.replies["/x"] = 200, {"Content-Type": "image/png"}, b"\0" + SESSION.encode()
    saved = Path((await agent.call())["file"]).read_text()
    assert SESSION not in json.dumps(replies) + saved + agent.runtime.home.audit.read_text()
    service.replies["/login"] = sets("id=; Path=/; Max-Age=0")
    await agent.call("login")
    await agent.call()
    assert service.last.headers["cookie"] is None


@pytest.mark.parametrize("cookie", ["page=2", "sidebar_state=expanded"])
async def test_an_ordinary_cookie_does_not_damage_results(agent, service, cookie):
    service.replies["/x"] = 200, {"Set-Cookie": cookie}, ["/x?page=2", "expanded"]
    await agent.add(document(PATHS, service.url))
    assert (await agent.call())["body"] == ["/x?page=2", "expanded"]


@pytest.mark.parametrize(
    "form",
    [
        "s%3A{}.c2lnbmF0dXJl",
        "{}.node1",
        "ZGF0YQ%3D%3D--{}",
        "%7B%22role%22%3A%22regional_administrator%22%2C%22t%22%3A%22{}%22%7D",
    ],
    ids=["signed", "with a route", "a signature", "in JSON"],
)
async def test_the_id_inside_a_sessions_cookie_is_not_shown(agent, service, form):
    id = "Zk3-9xQvT0aLm_Pe7Rw2YhUc"
    service.replies["/x"] = 200, {"Set-Cookie": f"sid={form.format(id)}"}, [id, "regional_administrator", "node1"]
    await agent.add(document(PATHS, service.url))
    assert (await agent.call())["body"] == ["[redacted]", "regional_administrator", "node1"]


async def test_a_csrf_cookie_is_repeated_in_its_header(agent, service):
    service.replies["/x"] = sets("XSRF-TOKEN=a%3Db")
    await agent.add(document(PATHS, service.url))
    await agent.call()
    await agent.call("write")
    assert service.last.headers["x-xsrf-token"] == "a=b"


async def test_no_other_tenant_source_or_token_address_gets_a_cookie(agent, service, other):
    service.replies["/x"] = sets(f"session={SESSION}")
    other.replies["/token"] = 200, {}, {"access_token": "issued", "expires_in": 0}
    for alias in ("api", "twin"):
        await agent.add(secured(service.url, oauth=client_flow(f"{other.url}/token")), alias)
    for name in ("oauth_client_id", "oauth_client_secret"):
        agent.set_secret(name, SECRET)
    guest = msgspec.structs.replace(agent.context, tenant="guest")
    for name, context in (("api", agent.context), ("api", guest), ("twin", agent.context), ("api", agent.context)):
        await agent.broker.invoker.call(f"{name}.op", {}, context)
    assert [request.headers["cookie"] for request in service.requests] == [None, None, None, f"session={SESSION}"]
    assert [request.headers["cookie"] for request in other.requests] == [None] * 4


async def test_a_fixed_header_fills_its_parameter_and_goes_with_the_document(agent, service):
    paths = {"/x": {"get": operation(parameter("x-tenant", "header", required=True))}}
    settings = {"headers": {"X-Tenant": "blue", "Accept": "application/vnd.v2+json", "X-Level": 2}}
    await add(agent.broker, agent.context, service.publish(document(paths), "/v3/api-docs"), "api", settings)
    await agent.call()
    assert [request.headers["x-tenant"] for request in service.requests] == ["blue", "blue"]
    assert (service.last.headers["accept"], service.last.headers["x-level"]) == ("application/vnd.v2+json", "2")
    with pytest.raises(SutlerError, match="x-tenant"):
        await agent.call(headers={"x-tenant": "red"})


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        *(({name: "v"}, "secret_in_settings") for name in ("Authorization", "X-Api-Key", "Cookie")),
        ({"X-Team": "Bearer 0123456789abcdefgh"}, "secret_in_settings"),
        *((headers, "bad_settings") for headers in ({"Host": "v"}, {"X-HTTP-Method": "DELETE"}, {"X-A": "a\r\nb"})),
    ],
)
async def test_a_fixed_header_cannot_hold_a_secret_or_reroute_a_request(agent, service, headers, code):
    with pytest.raises(SutlerError) as refused:
        await agent.add(document(PATHS, service.url), headers=headers)
    assert refused.value.code == code


@pytest.mark.parametrize(
    ("value", "attributes", "is_sent"),
    [(SESSION, "; Domain=localhost", True), (SESSION, "; Domain=public.example", True), ("a1" * 2500, "", False)],
    ids=["localhost", "behind a proxy", "too long"],
)
async def test_an_odd_cookie_is_sent_back_if_it_fits_and_never_shown(agent, service, value, attributes, is_sent):
    service.replies["/x"] = 200, {"Set-Cookie": f"session={value}{attributes}"}, {"session": value}
    await agent.add(document(PATHS, service.url))
    assert [(await agent.call())["body"] for _ in range(2)] == [{"session": "[redacted]"}] * 2
    assert service.last.headers["cookie"] == (f"session={value}" if is_sent else None)


async def test_a_reads_redirect_is_followed_with_its_key_and_cookies(agent, service):
    service.replies["/v1/x"] = sets(f"session={SESSION}", 302, Location="blobs/7?k=stale&part=1")
    service.replies["/v1/blobs/7"] = 200, {}, "all of it"
    await agent.add(secured(f"{service.url}/v1", k=key("query", "k")))
    agent.set_secret("k", "the-key")
    reply = await agent.call()
    assert (reply["body"], reply["redirected_to"]) == ("all of it", f"{service.url}/v1/blobs/7")
    assert (service.last.target, service.last.headers["cookie"]) == (
        "/v1/blobs/7?part=1&k=the-key",
        f"session={SESSION}",
    )


async def test_no_redirect_leaves_the_base_url_and_no_write_follows_one(agent, service, other):
    await agent.add(document(PATHS, f"{service.url}/v1"), access={"network": [other.endpoint]})
    outside = [f"{other.url}/v1/y", "/admin", "/v10", "/v1/../admin", "/v1/%2e%2e/admin", "/v1/%252e%252e/admin"]
    for location in (*outside, "/v1/y?_method=DELETE", f"http://user@{service.endpoint}/v1/y"):
        service.replies["/v1/x"] = redirect(location)
        assert "Only redirects within" in (await agent.call())["next"]
    service.replies["/v1/x"] = redirect("/v1/x")
    assert "may have been carried out" in (await agent.call("write"))["next"]
    assert ([request.target for request in service.requests], other.requests) == (["/v1/x"] * 9, [])
    assert "at most 5" in (await agent.call())["next"]


async def test_under_ask_no_redirect_is_followed(make_agent, service):
    agent = make_agent(autonomy="ask", read_base_urls={"api": service.url})
    service.replies["/x"] = redirect("/y")
    await agent.add(document(PATHS, service.url))
    assert '"ask"' in (await agent.call())["next"]
    assert len(service.requests) == 1


async def wanted_secrets(agent, adding):
    """Sets the secrets that the add waits for, as the owner would."""
    with pytest.raises(NeedsInput) as waiting:
        await adding
    record = agent.broker.guard.waiting_add("api")
    for missing in waiting.value.missing:
        agent.runtime.secrets.set(record.identity, missing.name, SECRET)
    agent.broker.guard.consent(record)
    return [missing.name for missing in waiting.value.missing]


@pytest.mark.parametrize(
    ("header", "value", "status", "settings"),
    [("Authorization", f"Bearer {SECRET}", 401, {}), ("X-Key", SECRET, 404, {"secret_headers": ["X-Key"]})],
)
async def test_a_document_behind_the_services_key_asks_for_it_once(
    make_agent, service, header, value, status, settings
):
    agent, url = make_agent(), f"{service.url}/openapi.json"
    service.replies["/openapi.json"] = behind(header, value, secured(None, token=BEARER), status)
    await agent.approve(agent.add(url, **settings))
    assert await wanted_secrets(agent, agent.add(url, **settings)) == [header]
    await agent.add(url, **settings)
    await agent.call()
    assert (service.last.target, service.last.headers[header]) == ("/x", value)
    assert "s3cret" not in agent.runtime.home.audit.read_text()


@pytest.mark.parametrize("named_by", ["document", "base_url"])
async def test_a_documents_key_goes_to_no_other_origin(agent, service, other, named_by):
    paths = PATHS | {"/far": {"$ref": other.publish({"get": operation(name="far")}, "/far.json")}}
    other.publish(document(paths, other.url), "/moved.json")
    moved = 302, {"Location": f"{other.url}/moved.json", "Set-Cookie": f"session={SESSION}"}, b""
    service.replies["/api.json"] = lambda request: moved if request.headers["authorization"] else (401, {}, {})
    url, settings = f"{service.url}/api.json", {"base_url": other.url} if named_by == "base_url" else {}
    await wanted_secrets(agent, agent.add(url, **settings))
    await agent.add(url, **settings)
    if named_by == "document":  # the owner has not yet seen this destination
        await agent.approve(agent.call("far"))
    await agent.call("far")
    assert not {"authorization", "cookie"} & {name.lower() for request in other.requests for name in request.headers}
    agent.set_secret("Authorization", "for-the-service")
    await agent.add(url, **settings)
    await agent.call("far")
    assert other.last.headers["authorization"] == "Bearer for-the-service"
    assert {request.headers["authorization"] for request in service.requests} == {None, f"Bearer {SECRET}"}
    identity = agent.broker.catalog.sources["api"].record.identity  # whose secrets go to the trash with the source
    bound = {(one.identity, one.name) for one in agent.runtime.secrets.bindings()}
    assert bound == {(identity, "Authorization"), (identity, "document-Authorization")}


async def test_an_edit_does_not_send_the_services_key_to_its_document(agent, service, other):
    await agent.add(service.publish(document(PATHS, other.url)))
    agent.set_secret("Authorization", SECRET)
    owner = msgspec.structs.replace(agent.context, door="console")
    draft = await draft_edit(agent.broker, owner, "api", Change(settings={"headers": {"X-Tenant": "red"}}))
    await apply_edit(agent.broker, owner, draft)
    await agent.call()
    assert (other.last.headers["authorization"], other.last.headers["x-tenant"]) == (f"Bearer {SECRET}", "red")
    assert [request.headers["authorization"] for request in service.requests] == [None, None]


@pytest.mark.parametrize("status", [401, 403, 404])
async def test_a_refusal_names_the_secret_that_is_missing(agent, service, status):
    service.replies["/x"] = service.replies["/open"] = status, {}, {}
    await agent.add(secured(service.url, [{"a": [], "b": []}], a=key("header", "A"), b=key("header", "B")))
    assert "`sutler secret set api a` and `sutler secret set api b`" in (await agent.call())["next"]
    assert "secret set" not in (await agent.call("open")).get("next", "")
    agent.set_secret("a", SECRET)
    assert ("run `sutler secret set api b`, then" in (await agent.call()).get("next", "")) == (status != 404)
    agent.set_secret("b", SECRET)
    assert ("next" in await agent.call()) == (status == 401)


async def test_a_key_that_is_declared_as_a_parameter_is_the_owners_to_give(agent, service):
    service.replies["/x"] = behind("Api-Key", SECRET, "in")
    service.replies["/login"] = 404, {}, {}
    keyed = {"/x": {"get": operation(parameter("Api-Key", "header", required=True))}}
    await agent.add(document(PATHS | keyed, service.url))
    assert "next" not in await agent.call("login")
    assert "`sutler secret set api Api-Key`" in (await agent.call())["next"]
    agent.set_secret("Api-Key", SECRET)
    assert (await agent.call())["body"] == "in"


async def test_verify_says_whether_it_reached_the_service(agent):
    async def verified():
        answer = await verify(agent.broker, agent.context, "api")
        return answer["verdict"], answer["evidence"]["service"]["reached"]

    with Service() as service:
        await agent.add(secured(service.url, token=BEARER))
        agent.set_secret("token", SECRET)
        assert service.requests == []
        service.replies["/"] = 404, {}, {}
        assert await verified() == ("listed", True)
        assert service.last.headers["authorization"] is None
        service.replies["/"] = 502, {}, {}
        assert await verified() == ("degraded", False)
    assert await verified() == ("degraded", False)
