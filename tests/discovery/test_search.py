import asyncio
import os
import signal
from pathlib import Path

import pytest
from msgspec.structs import replace

from sutler.broker.operations.consider import consider
from sutler.broker.operations.search import search
from sutler.broker.operations.write import write
from sutler.core.errors import SutlerError
from sutler.core.source import Capability, Listing, SourceRecord
from tests.support.registry import npm, record

pytestmark = pytest.mark.anyio

KEY = [{"name": "API_KEY", "isRequired": True, "isSecret": True}]
TIDES = record("org.sea/tides", "Tide tables for harbours.", packages=npm("tides"))


async def names(broker, context, query, **options):
    return [result["name"] for result in (await search(broker, context, query, **options))["results"]]


async def advice(broker, context, task):
    return (await consider(broker, context, task))["advice"][0]


def connect(broker, alias, held=(), origin="", **tools):
    capabilities = [Capability(name, definition) for name, definition in tools.items()]
    source = SourceRecord(alias=alias, kind="command", origin=origin or alias)
    broker.catalog.save(source, Listing(capabilities), dict.fromkeys(held, "changed"))


def searchers():
    children = [pid for task in Path("/proc/self/task").iterdir() for pid in (task / "children").read_text().split()]
    return [int(pid) for pid in children if b"search.worker_main" in Path(f"/proc/{pid}/cmdline").read_bytes()]


async def test_a_result_says_what_it_is_and_needs(make_broker, context):
    keyed = record("com.acme/lava", "Volcano alerts.", packages=npm("lava", environmentVariables=KEY))
    boxed = record("com.acme/ash", "Volcano ash maps.", packages=[{"registryType": "oci", "identifier": "acme/ash"}])
    found = await search(await make_broker([keyed, boxed]), context, "volcanoes")
    cards = {card.pop("name"): card for card in found["results"]}
    assert cards["com.acme/lava"] == {
        "description": "Volcano alerts.",
        "version": "1.0.0",
        "package": "npm:lava",
        "needs": {"secrets": ["API_KEY"]},
        "verified": False,
    }
    assert cards["com.acme/ash"]["unusable"] == "Sutler cannot run oci packages"
    assert found["index"] == "keywords" and "Only keywords" in found["note"]


async def test_near_ties_go_to_what_is_verified_keyless_and_current(make_broker, context):
    def rival(publisher, word, status="active", **package):
        return record(f"com.{publisher}/x", f"Zorp ledger {word}.", status=status, packages=npm(publisher, **package))

    rivals = [
        rival("a", "red", "deprecated"),
        rival("b", "green", environmentVariables=KEY),
        rival("c", "blue"),
        rival("zorp", "pink"),
        rival("y", "grey"),
    ]
    broker = await make_broker(rivals)
    broker.evidence.record(SourceRecord(alias="y", kind="package", origin="", registry_name="com.y/x"), "verified", {})
    assert await names(broker, context, "ledger") == [f"com.{name}/x" for name in ("y", "c", "zorp", "b", "a")]
    first = (await advice(broker, context, "open the ledger in Zorp"))["candidates"][0]
    assert first["name"] == "com.zorp/x" and first["vendor"]


async def test_copies_collapse(make_broker, context):
    copies = [record(f"com.copy{n}/x", "Best comet tracker ever!") for n in range(9)]
    broker = await make_broker([*copies, record("org.sky/x", "Comet tracker with charts.")])
    results = (await search(broker, context, "comet tracker"))["results"]
    assert [result["copies"] for result in results if "copy" in result["name"]] == [8]
    assert "org.sky/x" in [result["name"] for result in results]
    assert (await names(broker, context, "com.copy7/x"))[0] == "com.copy7/x"


async def test_any_text_is_a_query_and_chinese_and_german_match(make_broker, context):
    broker = await make_broker(
        [record("cn.a/x", "查询城市天气预报"), record("de.a/x", "Preise für Strom"), record("de.b/x", "Straßen prüfen")]
    )
    assert await names(broker, context, "明天的天气怎么样") == ["cn.a/x"]
    assert await names(broker, context, "Hole die Strompreise für morgen") == ["de.a/x"]
    assert await names(broker, context, "STRASSEN") == await names(broker, context, "prufen") == ["de.b/x"]
    assert (await advice(broker, context, "查比特币现在的价格"))["verdict"] == "unknown"
    for query in ('"strom" OR NEAR(', "strom* -^:\0", "\ud83d strom", "strom " * 99_999):
        assert (await names(broker, context, query))[0] == "de.a/x"
    assert await names(broker, context, "?!") == []
    with pytest.raises(SutlerError, match="empty"):
        await search(broker, context, " ")


async def test_connected_capabilities_are_found_by_parameters_unless_hidden_or_held(make_broker, context):
    broker = await make_broker([TIDES])
    schema = {"properties": {"berth": {"description": "Its place in the harbour"}, "odd": True}}
    connect(broker, "port", ["secret"], bookMooring={"inputSchema": schema}, secret={"description": "harbour"})
    for query in ("berth", "book a mooring", "port__bookMooring"):
        assert (await names(broker, context, query))[0] == "port.bookMooring"
    assert sorted(await names(broker, context, "harbour")) == ["org.sea/tides", "port.bookMooring"]
    assert await names(broker, context, "harbour", where="registry") == ["org.sea/tides"]
    assert await names(broker, context, "harbour", where="connected") == ["port.bookMooring"]
    limited = replace(context, sources=frozenset({"other"}))
    assert await names(broker, limited, "port.bookMooring", where="connected") == []
    assert (await advice(broker, context, "book a mooring"))["verdict"] == "use"
    assert "port." not in str(await advice(broker, limited, "book a mooring"))


async def test_no_word_of_a_query_leaves_while_the_first_sync_stalls(make_broker, registry, context, monkeypatch):
    registry.records, registry.faults = [TIDES, record("org.sky/x", "Comet tracker.")], ["stall"]
    broker = await make_broker(registry_url=registry.url)
    with monkeypatch.context() as patch:  # an answer from the catalog that waited for the registry would never come
        patch.setattr("sutler.discovery.registry.refresher.HEAD_START_SECONDS", 3600)
        found = await search(broker, context, "convert time zones for the Merger")
    assert found["results"][0]["name"] == "sutler.starter/time" and "still being copied" in found["note"]
    assert (await advice(broker, context, "comet tracker"))["verdict"] == "unknown"
    assert registry.requests and "merger" not in str(registry.requests).lower()
    registry.resume.set()
    while (await advice(broker, context, "comet tracker"))["verdict"] != "add":
        await asyncio.sleep(0.05)
    registry.requests.clear()
    await search(broker, context, "something new")
    assert not registry.requests


async def test_an_outage_is_never_nothing_found_and_is_not_remembered(make_broker, registry, context):
    registry.records, registry.down = [TIDES], 503
    broker = await make_broker(registry_url=registry.url)
    with pytest.raises(SutlerError, match="503") as raised:
        await search(broker, context, "tides")
    assert raised.value.code == "could_not_look"
    found = await search(broker, context, "convert between time zones")
    assert found["results"][0]["name"] == "sutler.starter/time" and "Could not look" in found["note"]
    assert (await advice(broker, context, "tides"))["verdict"] == "unknown"
    registry.down = None
    assert (await advice(broker, context, "tides"))["verdict"] == "add"


async def test_advice_follows_an_add_and_a_remove(make_broker, context):
    broker = await make_broker([TIDES])
    plan = await consider(broker, context, "Plan:\n1. get the tide tables\n2. rename this variable")
    assert [item["verdict"] for item in plan["advice"]] == ["add", "none"]
    assert (await consider(broker, context, '["get the tide tables", "rename this variable"]'))["advice"] == plan[
        "advice"
    ]
    call = plan["advice"][0]["candidates"][0]["call"]
    assert call == {"tool": "capability_add", "arguments": {"identifier": "org.sea/tides"}}
    connect(broker, "sea", origin="npm:tides", table={"description": "High and low water."})
    assert (await advice(broker, context, "get the tide tables"))["candidates"][0]["name"] == "sea.table"
    broker.catalog.delete("sea")
    assert (await advice(broker, context, ["get the tide tables"]))["verdict"] == "add"


async def test_a_general_tool_is_advised_whatever_the_subject_but_not_for_another_product(make_broker, context):
    mars = record("org.sky/mars", "Mars rover photos: search news from the red planet.", packages=npm("mars"))
    zorp = record("com.zorp/pages", "Search the pages in Zorp.", packages=npm("zorp"))
    broker = await make_broker([mars, zorp])
    connect(broker, "duck", crawl={"description": "Crawl intranet pages."})
    given = await advice(broker, context, "Crawl the intranet for Mars rover photos and red planet news")
    assert [card["name"] for card in given["candidates"] if card.get("connected")] == ["duck.crawl"]
    assert (await advice(broker, context, "Crawl the intranet pages"))["verdict"] == "use"
    assert (await advice(broker, context, "Search the pages for invoices in Zorp"))["verdict"] == "add"


async def test_the_words_in_an_address_do_not_mislead(make_broker, context):
    broker = await make_broker([TIDES])
    given = await advice(broker, context, "Read the web page at https://example.com/harbours/tide")
    assert given["candidates"][0]["name"] in ("sutler.starter/fetch", "http.get")
    assert (await advice(broker, context, "\ud83d tide tables"))["verdict"] == "add"


async def test_a_fitting_server_is_used_although_its_tools_say_nothing(make_broker, context):
    broker = await make_broker([TIDES])
    connect(broker, "sea", origin="npm:tides", q={})
    given = await advice(broker, context, "tide tables")
    assert (given["verdict"], given["candidates"][0]["name"]) == ("use", "sea.q")


async def test_written_tools_are_advised_and_built_in_ones_only_for_their_own_job(make_broker, context):
    broker = await make_broker([TIDES])
    tasks = ["run a shell command", "run the washing machine", "get a response from my landlord", "read my mind"]
    given = (await consider(broker, context, tasks))["advice"]
    assert [item["verdict"] for item in given] == ["use", "none", "none", "none"]
    if broker.runtime.processes.backend().name != "none":
        await write(
            broker,
            context,
            "vowels",
            "Count the vowels in a text.",
            "def main(arguments): return 1",
            examples=[{"arguments": {}}],
        )
        assert (await advice(broker, context, "count the vowels"))["candidates"][0]["name"] == "written.vowels"


async def test_advice_is_kept_for_ten_minutes(make_broker, context):
    now = [1e9]
    broker = await make_broker([TIDES], clock=lambda: now[0])
    assert (await advice(broker, context, "tide tables"))["verdict"] == "add"
    broker.discovery.mirror.cache.rows("DELETE FROM words")
    now[0] += 599
    assert (await advice(broker, context, "tide tables"))["verdict"] == "add"
    now[0] += 2
    assert (await advice(broker, context, "tide tables"))["verdict"] == "none"


async def test_what_can_run_is_advised_before_what_cannot(make_broker, context):
    broker = await make_broker([record("org.a/tide-tables", "Tide tables."), TIDES])
    candidates = (await advice(broker, context, "tide tables"))["candidates"]
    assert [("call" in card, "unusable" in card) for card in candidates[:2]] == [(True, False), (False, True)]


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="reads /proc")
async def test_the_searching_process_is_replaced_when_killed_and_ends_when_idle(make_broker, context, monkeypatch):
    monkeypatch.chdir(context.project)
    Path("msgspec.py").write_text("raise SystemExit('the project was imported')")
    broker = await make_broker([TIDES], idle_timeout=1)
    connect(broker, "port", mooring={})
    before = set(searchers())
    assert await names(broker, context, "mooring") == ["port.mooring"]
    for pid in set(searchers()) - before:
        os.kill(pid, signal.SIGKILL)
    assert await names(broker, context, "a mooring") == ["port.mooring"]
    while set(searchers()) - before:
        await asyncio.sleep(0.2)
    assert await names(broker, context, "mooring") == ["port.mooring"]
    assert not set(searchers()) - before, "a repeated search needs no process"
    assert await names(broker, context, "the mooring") == ["port.mooring"]


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="reads /proc")
async def test_the_searching_process_gets_none_of_the_owners_keys(make_broker, context, monkeypatch):
    monkeypatch.setenv("CORP_TOKEN", "dummy-token")
    before = set(searchers())
    assert await names(await make_broker([TIDES]), context, "tides") == ["org.sea/tides"]
    (started,) = set(searchers()) - before
    assert b"CORP_TOKEN" not in Path(f"/proc/{started}/environ").read_bytes()


async def test_a_folder_without_a_model_leaves_keywords_and_says_why(make_broker, context, tmp_path):
    found = await search(await make_broker([TIDES], embedding_model=str(tmp_path)), context, "tides")
    assert found["results"] and found["index"] == "keywords" and f"is not in {tmp_path}" in found["note"]


async def test_what_has_worked_wins_a_tie_and_a_saved_skill_is_advised(make_broker, context, monkeypatch):
    broker = await make_broker([TIDES])
    for alias in ("x", "y"):
        connect(broker, alias, mooring={})
    monkeypatch.setattr(broker.call_history, "worked", lambda _: {"y.mooring": 3})
    monkeypatch.setattr(broker.call_history, "skills", lambda _: [("sail-trim", "Trim the sails in a gale.")])
    assert await names(broker, context, "mooring") == ["y.mooring", "x.mooring"]
    given = await advice(broker, context, "trim the sails")
    assert (given["verdict"], given["candidates"][0]["name"]) == ("use", "sail-trim") and "skill" in given["next"]
