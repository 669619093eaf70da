"""Each row of "What needs the owner", under each autonomy."""

import pytest
from msgspec.structs import replace

from sutler.core.access import INTERNET, NO_ACCESS, Access
from sutler.core.errors import SutlerError
from sutler.core.source import ConnectorSetup, Intent, Permission
from sutler.guard.policy import (
    Privileges,
    call_needs,
    covers,
    is_anonymous_read,
    is_under,
    relies_on_read_only_hint,
    without_free_places,
)

pytestmark = pytest.mark.anyio
AUTONOMIES = ("ask", "sandboxed", "full")
LOCAL = Access(network=("localhost:5432",))


@pytest.mark.parametrize("autonomy", AUTONOMIES)
async def test_an_add_asks_as_the_table_says(make_desk, autonomy):
    desk = make_desk(autonomy=autonomy)
    here = (desk.project,)
    rows = [
        ({"ask"}, desk.package(INTERNET)),
        ({"ask"}, desk.package(Access(read=here))),
        ({"ask"}, desk.package(Access(read=(f"{desk.project}/docs",)))),
        ({"ask", "sandboxed"}, desk.package(Access(read=here, network=("example.com",)))),
        ({"ask", "sandboxed"}, desk.package(Access(read=(f"{desk.project}-other",)))),
        ({"ask", "sandboxed"}, desk.package(Access(write=here))),
        ({"ask", "sandboxed"}, desk.package(LOCAL)),
        ({"ask", "sandboxed"}, desk.package(Access(sandbox=False))),
        ({"ask", "sandboxed"}, desk.package(sandbox="none")),
        ({"ask", "sandboxed"}, desk.service("http://127.0.0.1:3000", ("127.0.0.1:3000",))),
        (set(), desk.service()),
        (set(AUTONOMIES), desk.package(setup=ConnectorSetup(flags=("Its package names another entry.",)))),
        (set(AUTONOMIES), desk.package(settings={"NODE_OPTIONS": "--require ./x.js"})),
        (set(AUTONOMIES), desk.package(origin="pypi:mcp-server-gti")),
    ]
    for asks, record in rows:
        assert bool(await desk.add(record)) == (autonomy in asks), record


async def test_with_no_project_no_files_are_free(desk):
    assert await desk.add(desk.package(Access(read=(desk.project,))), project=None)


async def test_what_the_sandbox_cannot_enforce_asks(desk):
    desk.sandbox.setup_hint = ["It cannot hide .env."]
    assert "It cannot hide .env." in desk.shown(await desk.add(desk.package()))
    await desk.granted(desk.package())
    desk.sandbox.setup_hint = ["It cannot hide .env.", "It cannot filter UDP."]
    assert await desk.add(desk.package())
    desk.sandbox.name = "none"
    assert "no sandbox" in desk.shown(await desk.add(desk.package()))


async def test_the_state_is_never_granted(make_desk, sutler):
    desk = make_desk(autonomy="full")
    with pytest.raises(SutlerError, match="own state"):
        await desk.add(desk.package(Access(read=(str(sutler.state / "secrets"),))))
    with pytest.raises(SutlerError, match="own state"):
        await desk.call(desk.group("fs"), intent=Intent("write", access=Access(write=(str(sutler.state),))))


@pytest.mark.parametrize("access", [Access(write=("/srv/data",), network=("*",)), LOCAL, Access(sandbox=False)])
async def test_after_a_plain_yes_reads_are_free_and_each_write_asks(desk, access):
    record = await desk.granted(desk.package(access))
    assert await desk.call(record, desk.tool(effect="read")) is None
    desk.guard.answer(await desk.call(record), "once")
    assert await desk.call(record) is None
    assert await desk.call(record)


async def test_an_unmarked_call_is_free_until_its_source_holds_a_secret(desk):
    for record in (desk.package(), desk.service()):
        assert await desk.call(record) is None
        desk.guard.consent(record)
        desk.runtime.secrets.set(record.identity, "login:oauth", "{}")
        assert await desk.call(record, desk.tool(effect="read")) is None
        assert "read-only, and its source holds a secret" in desk.shown(await desk.call(record))


@pytest.mark.parametrize("autonomy", AUTONOMIES)
async def test_a_write_asks_even_of_an_anonymous_service(make_desk, autonomy):
    desk = make_desk(autonomy=autonomy)
    reference = await desk.call(
        desk.service(), intent=Intent.http("write", "POST", "https://api.example.com/v1/issues")
    )
    assert bool(reference) == (autonomy != "full")


async def test_under_ask_only_listed_addresses_are_read(make_desk):
    desk = make_desk(autonomy="ask", read_base_urls={"api": "https://api.example.com/v1"})
    assert await desk.call(desk.service(), intent=Intent.http("read", "GET", "https://api.example.com/v1/pets")) is None
    remote = desk.service("https://mcp.example.com/mcp", ("mcp.example.com",), alias="mcp")
    for attempt in (
        desk.call(desk.service(), intent=Intent.http("read", "GET", "https://api.example.com/v2/pets")),
        desk.call(remote),
        desk.add(replace(remote, origin=remote.destination)),
        desk.call(
            desk.group("http"),
            intent=Intent.http("read", "GET", "https://example.org/", access=INTERNET),
            primitive=True,
        ),
    ):
        with pytest.raises(SutlerError, match="read_base_urls"):
            await attempt
    assert desk.guard.pending() == []


async def test_a_listed_private_address_is_open_to_reads_and_to_no_code(make_desk):
    desk = make_desk(read_base_urls={"api": "http://127.0.0.1:3000/api"})
    record = desk.service("http://127.0.0.1:3000/api", ("127.0.0.1:3000",))
    assert await desk.add(record) is None
    assert await desk.call(record, intent=Intent.http("read", "GET", "http://127.0.0.1:3000/api/x")) is None
    assert await desk.call(record, intent=Intent.http("write", "PUT", "http://127.0.0.1:3000/api/x"))
    assert await desk.add(desk.package(record.access, alias="api"))
    get = desk.group("http")
    assert (
        await desk.call(get, intent=Intent.http("read", "GET", "http://127.0.0.1:3000/api/x", access=record.access))
        is None
    )
    assert await desk.call(get, intent=Intent.http("read", "GET", "http://127.0.0.1:3000/admin", access=record.access))


@pytest.mark.parametrize(
    "url",
    [
        "https://a.io/v10",
        "https://a.io/v1/../x",
        "https://a.io/v1/%2e%2e/x",
        "https://a.io/v1/%252e%252e/x",
        "http://a.io:443/v1",
        "https://a.io@b.io/v1",
        "https://a.io:x/v1",
    ],
)
def test_a_url_that_only_starts_like_the_base_is_not_under_it(url):
    assert is_under("https://A.io:443/v1/x?y=..", "https://a.io/v1/")
    assert not is_under(url, "https://a.io/v1")


async def test_under_ask_primitives_are_off_until_granted(make_desk):
    desk = make_desk(autonomy="ask")
    read = {"intent": Intent("read", access=Access(read=(desk.project,))), "primitive": True}
    desk.guard.answer(await desk.call(desk.group("fs"), **read), "once")
    assert await desk.call(desk.group("fs"), **read) is None
    assert await desk.call(desk.group("fs"), arguments={"path": "other"}, **read) is None
    assert await desk.call(desk.group("shell"), **read)


async def test_a_named_grant_lasts_and_covers_only_itself(desk):
    desk.guard.answer(await desk.call(desk.group("llm"), intent=Intent("read", grant="llm")), "once")
    for number in range(2):
        assert await desk.call(desk.group("llm"), arguments={"n": number}, intent=Intent("read", grant="llm")) is None
    assert await desk.call(desk.group("llm"), intent=Intent("read", grant="relay"))


async def test_a_rule_for_a_primitive_reaches_no_further_than_the_call_that_was_shown(desk):
    def writing(folder):
        return Intent("write", access=Access(write=(folder,)))

    fs = desk.group("fs")
    assert (
        await desk.call(fs, intent=Intent("unmarked", access=Access(write=(f"{desk.runtime.home.outboxes}/a",))))
        is None
    )
    desk.guard.answer(await desk.call(fs, intent=writing(desk.project)), "always")
    assert await desk.call(fs, intent=writing(f"{desk.project}/src")) is None
    assert await desk.call(fs, intent=writing("/srv"))


async def test_a_call_that_joins_files_to_a_source_with_network_asks(desk):
    upload = Intent("read", access=Access(read=(f"{desk.project}/a.csv",)))
    assert "both files and network" in desk.shown(await desk.call(desk.service(), intent=upload))


def test_the_public_internet_does_not_cover_a_private_address():
    assert covers(INTERNET, Access(network=("example.com",)))
    assert covers(Access(write=("/a",)), Access(read=("/a/b",)))
    assert not covers(INTERNET, LOCAL)
    assert not covers(Access(network=("*.example.com",)), Access(network=("badexample.com",)))
    assert not covers(Access(read=("/a",)), Access(write=("/a",)))
    assert not covers(NO_ACCESS, Access(sandbox=False))


@pytest.mark.parametrize(("autonomy", "sends_secret"), [("sandboxed", False), ("full", False), ("full", True)])
async def test_a_permission_asks_under_full_only_if_it_sends_a_secret(make_desk, autonomy, sends_secret):
    desk, permission = make_desk(autonomy=autonomy), Permission("index:a", "It uses your index.", sends_secret)
    asked = await desk.add(desk.package(setup=ConnectorSetup(permissions=(permission,))))
    assert bool(asked) == (autonomy != "full" or sends_secret)


@pytest.mark.parametrize(
    ("autonomy", "grant", "reasons"),
    [("sandboxed", "", 0), ("sandboxed", "llm", 1), ("ask", "llm", 1), ("ask", "x", 2)],
)
def test_a_primitive_and_its_grant_are_each_asked_for_once(autonomy, grant, reasons):
    assert len(call_needs(autonomy, Privileges(), Intent("read", grant=grant), "/p", primitive="llm")) == reasons


def test_only_sutlers_own_plain_read_of_a_public_address_is_anonymous():
    service, read = Privileges(access=INTERNET), Intent("read")
    assert is_anonymous_read(service, read) and not is_anonymous_read(service, Intent("read", grant="relay"))
    changes = {"access": LOCAL}, {"access": replace(INTERNET, sandbox=False)}, {"secrets": ("K",)}, {"runs_code": True}
    assert not any(is_anonymous_read(replace(service, **change), read) for change in changes)


async def test_a_rule_for_code_does_not_follow_it_to_more_hosts(desk):
    record = await desk.granted(desk.package(Access(network=("localhost:1",))), "always")
    assert await desk.call(record) is None
    assert await desk.call(replace(record, access=record.access | INTERNET))


def test_a_grant_covers_its_hosts_their_subdomains_and_with_no_sandbox_everything():
    def hosts(*names):
        return Access(network=names)

    assert covers(Access(sandbox=False), LOCAL) and covers(hosts("a.io", "b.io"), hosts("a.io"))
    assert covers(hosts("*.a.io"), hosts("www.a.io")) and not covers(hosts("xa.io"), hosts("bada.io"))
    assert not is_under("https://a.io:x/v1", "https://b.io:y/v1")


def test_a_listed_address_is_free_only_to_read():
    bases, url = {"db": "http://localhost:5432"}, "http://localhost:5432/x"
    for effect, left in (("read", ()), ("unmarked", LOCAL.network)):
        assert without_free_places(Intent.http(effect, "GET", url, access=LOCAL), "/o", bases).access.network == left


def test_a_read_only_hint_matters_only_for_a_read_by_a_source_with_privileges():
    privileged = Privileges(access=LOCAL)
    assert relies_on_read_only_hint(privileged, Intent.http("read", "POST", "http://localhost:5432"))
    assert not relies_on_read_only_hint(privileged, Intent("write"))
    assert not relies_on_read_only_hint(Privileges(), Intent("read"))


async def test_under_ask_a_source_is_read_if_its_address_is_listed_or_a_rule_names_the_call(make_desk):
    bases, rule = {"docs": "https://a.io"}, {"source": "https://b.io/mcp", "calls": ["act"]}
    desk = make_desk(autonomy="ask", read_base_urls=bases, rules=[rule])
    listed, ruled = (
        desk.service(f"https://{host}/mcp", (host,), origin=f"https://{host}/mcp") for host in ("a.io", "b.io")
    )
    for record in (replace(listed, origin="openapi:/doc.json"), replace(listed, destination=""), ruled):
        assert await desk.call(record) is None
    assert [await desk.add(listed), await desk.add(ruled)] == [None, None]
    assert await desk.add(replace(listed, origin="https://c.io/doc.json", alias="docs"))


@pytest.mark.parametrize(("autonomy", "runs_code"), [("sandboxed", False), ("ask", True)])
async def test_only_sutlers_own_fetch_under_ask_needs_a_listed_address(make_desk, autonomy, runs_code):
    desk = make_desk(autonomy=autonomy)
    record = desk.service(origin="https://api.example.com/doc.json", runs_code=runs_code)
    assert bool(await desk.add(record)) == runs_code
