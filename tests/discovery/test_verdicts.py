"""Each verdict of `consider`, and each boost, decides one small case. There is no model."""

import asyncio
import contextlib
import sqlite3

import pytest

from sutler.broker.operations import add
from sutler.broker.operations.consider import consider
from sutler.core.access import Access
from sutler.core.errors import Code, SutlerError
from sutler.core.source import Capability, Listing, SourceRecord
from sutler.discovery import terms
from sutler.discovery.catalog.libraries import libraries
from sutler.discovery.catalog.starters import starters
from sutler.process.system_programs import Program
from sutler.written_tools.tool import parse_tool
from sutler.written_tools.versions import Versions
from tests.discovery.test_search import advice, connect, names
from tests.support.registry import npm, record

pytestmark = pytest.mark.anyio

ENTRIES = [record(f"org.{name}/x", f"Tide {name}{name}x tables.", packages=npm(name)) for name in "abcd"]
EXCEL = "sutler.starter/excel"


def remote(name, description):
    return record(name, description, remotes=[{"type": "streamable-http", "url": f"https://{name.replace('/', '.')}"}])


def offered(given):
    return [card["name"] for card in given["candidates"]]


def connect_excel(broker, context, access):
    source = SourceRecord(
        alias="excel",
        kind="package",
        origin="pypi:x",
        registry_name=EXCEL,
        access=access,
        project=str(context.project),
        runs_code=True,
        sandbox="landlock",
    )
    tools = [Capability(name, {}) for name in ("rename_sheet", "create_workbook", "write_cells")]
    broker.catalog.save(source, Listing(tools), {})


async def test_the_catalog_answers_without_the_registry_and_says_what_each_candidate_is(make_broker, registry, context):
    broker = await make_broker(registry_url=registry.url)
    tasks = [
        "write a function that posts the Excel chart to Slack",
        "what time is it in Tokyo",
        "make a QR code for https://example.org/time/zone as github.png",
        "create a Jira ticket about the crash in chart.py",
    ]
    own, server, library, service = (await consider(broker, context, tasks))["advice"]
    assert not registry.requests
    assert (own["verdict"], own["candidates"]) == ("none", [])
    first = server["candidates"][0]
    assert first["call"]["arguments"] == {"identifier": "sutler.starter/time", "access": {"network": False}}
    assert (first["data"], first["proven"]) == ("stays on this machine", "a real call was checked")
    assert library["verdict"] == "write"
    assert library["candidates"][0]["call"] == {"tool": "capability_write", "arguments": {"name": "library:segno"}}
    first = service["candidates"][0]
    assert (first["maker"], first["data"], first["proven"]) == ("Atlassian", "goes to mcp.atlassian.com", "not run")


async def test_a_source_is_used_only_for_its_job_and_where_it_reaches_the_file(make_broker, context):
    broker = await make_broker()
    (context.project / "costs.xlsx").touch()
    connect_excel(broker, context, Access(read=(str(context.project),)))
    connect(broker, "web", browser_resize={"description": "Resize the browser window."})
    given = await advice(broker, context, "create an Excel workbook new.xlsx")
    assert (given["verdict"], offered(given)[0]) == ("use", "excel.create_workbook")
    for task in ("rename a variable", "resize photo.jpg", "edit the cells of costs.xlsx"):
        assert (await advice(broker, context, task))["verdict"] != "use", task
    connect_excel(broker, context, Access(write=(str(context.project),)))
    assert offered(await advice(broker, context, "edit the cells of costs.xlsx"))[0] == "excel.write_cells"


async def test_a_conversion_is_not_taken_for_its_reverse(make_broker, context):
    broker = await make_broker()
    assert offered(await advice(broker, context, "convert report.pdf to Markdown"))[0] == "sutler.starter/markitdown"
    assert "sutler.starter/markitdown" not in offered(await advice(broker, context, "convert report.md to a PDF"))


async def test_use_shows_the_best_alternative(make_broker, context):
    broker = await make_broker()
    connect(broker, "mine", create_issue={"description": "Create an issue."}, origin="npm:my-jira")
    given = await advice(broker, context, "create a Jira issue")
    assert (offered(given), given["alternative"]["name"]) == (["mine.create_issue"], "sutler.starter/atlassian")
    assert offered(await advice(broker, context, "create a GitHub issue"))[0] == "sutler.starter/github"


async def test_an_entry_that_failed_here_or_lacks_a_program_says_so_and_comes_last(make_broker, context, monkeypatch):
    broker = await make_broker(ENTRIES)
    assert offered(await advice(broker, context, "tide tables"))[0] == "org.a/x"
    broker.evidence.record(SourceRecord(alias="a", kind="package", origin="npm:a"), "failed", {})
    last = (await advice(broker, context, "tide tables"))["candidates"][-1]
    assert (last["name"], last["proven"]) == ("org.a/x", "its last add failed here")

    time = starters()["sutler.starter/time"].entry
    for version, has_failed in (("0.0.0", False), (time.version, True)):
        source = SourceRecord(alias="t", kind="package", origin="t", registry_name=time.name, version=version)
        broker.evidence.record(source, "failed", {})
        first = (await advice(broker, context, "convert a time between time zones"))["candidates"][0]
        assert (first["name"] == time.name and "failed" not in first["proven"]) != has_failed

    monkeypatch.setattr(Program, "find", lambda *_: None)
    given = await advice(broker, context, "click the button of a web page in a browser")
    assert "Chromium is" in given["candidates"][0]["lacks"] and "owner" in given["next"]


async def test_a_stranger_is_unproven_and_never_a_demo_a_middleman_or_a_remote_for_a_file(make_broker, context):
    broker = await make_broker(
        [
            record("org.a/tide-demo", "Tide forecast.", packages=npm("demo")),
            remote("org.b/tide", "Tide forecast from a gauge file."),
            record("org.c/sea", "Sea state and tide forecast from a gauge file.", packages=npm("sea")),
            remote("ai.between/zorp", "List the ledgers in Zorp."),
        ]
    )
    given = await advice(broker, context, "get the tide forecast")
    assert offered(given) == ["org.c/sea", "org.b/tide"]
    assert next((card["proven"], card["maker"]) for card in given["candidates"]) == ("unproven", "c, a third party")
    assert offered(await advice(broker, context, "get the tide forecast from ./gauge.dat")) == ["org.c/sea"]
    assert offered(await advice(broker, context, "list the ledgers in Zorp")) == []
    assert await names(broker, context, "tide forecast", limit=1) != ["org.a/tide-demo"]
    assert await names(broker, context, "org.a/tide-demo", limit=1) == ["org.a/tide-demo"]


@pytest.mark.parametrize(
    ("task", "identifier"),
    [
        ("list the racks in NetBox at http://me:pw@box.internal:8000/dcim", "http://box.internal:8000/api/schema/"),
        (
            "list the orders with the API at https://shop.example/v1/openapi.yaml",
            "https://shop.example/v1/openapi.yaml",
        ),
        ("get the stock from our warehouse service on localhost:9000", "http://localhost:9000/openapi.json"),
    ],
)
async def test_a_service_at_an_address_is_pointed_to_its_openapi_document(make_broker, context, task, identifier):
    given = await advice(await make_broker(), context, task)
    assert given["candidates"][0]["call"]["arguments"] == {"identifier": f"openapi:{identifier}"}


async def test_a_tool_that_awaits_its_set_up_is_not_advised(make_broker, context, monkeypatch):
    broker = await make_broker()
    assert offered(await advice(broker, context, "run a shell command")) == ["shell.run"]
    monkeypatch.setattr(type(broker.builtins.groups("shell")[0]), "setup_hint", lambda _: "Ask the owner for a key.")
    assert "shell.run" not in offered(await advice(broker, context, "run a shell command"))


async def test_names_that_are_german_words_are_found(make_broker, context):
    broker = await make_broker([record("org.a/x", "MIT courses."), record("org.b/x", "DES ciphers.")])
    assert [(await names(broker, context, query))[0] for query in ("MIT", "DES")] == ["org.a/x", "org.b/x"]


async def test_an_index_that_left_german_words_out_is_mended_when_it_is_opened(make_broker, context, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(terms, "ENGLISH", terms.ENGLISH | terms.GERMAN)
        old = await make_broker([record("org.a/x", "MIT courses."), record("org.b/x", "Tide tables.")])
    with contextlib.closing(sqlite3.connect(old.discovery.mirror.cache.path)) as db, db:
        assert not db.execute("SELECT 1 FROM words WHERE words MATCH 'mit'").fetchall()
        db.execute("UPDATE migrations SET version = 1")
    broker = await make_broker()
    assert [(await names(broker, context, query))[0] for query in ("MIT", "tide")] == ["org.a/x", "org.b/x"]


async def test_own_work_is_told_from_a_job_with_the_same_words(make_broker, context):
    broker = await make_broker()
    pairs = {
        "harden the PNG decoder": "compress the PNG",
        "add a Slack alert to the deploy script": "add a comment to the Jira ticket about the login bug",
        "fix the bug in the Jira client": "create a Jira bug for the broken export",
        "enable strict mode in tsconfig.json": "convert tsconfig.json to YAML",
        "read server.py and tell me what it does": "lint server.py",
        "squash the last two commits": "show the git log",
        "rerun the failing tests": "test the web app in a browser",
    }
    for own, job in pairs.items():
        assert "own work" in (await advice(broker, context, own))["next"], own
        assert (await advice(broker, context, job))["candidates"], job


async def test_a_selection_of_a_products_things_goes_to_that_product(make_broker, context):
    broker = await make_broker()
    for task, name in [
        ("give me an overview of the open Jira issues", "atlassian"),
        ("I want a list of the Zendesk tickets that are overdue", "zendesk"),
        ("which of our jobs did Buildkite retry", "buildkite"),
    ]:
        assert offered(await advice(broker, context, task))[:1] == [f"sutler.starter/{name}"], task
    assert "sutler.starter/stripe" not in offered(await advice(broker, context, "make a chart of Stripe revenue"))


async def test_no_remote_is_offered_for_a_local_file_whatever_product_is_named(make_broker, context):
    broker = await make_broker()
    for name in ("call.mp4", "bugs.csv"):
        (context.project / name).touch()
    for task in ("trim the Zoom recording call.mp4", "count the Jira tickets per owner in bugs.csv"):
        cards = (await advice(broker, context, task))["candidates"]
        assert cards and {card["data"] for card in cards} == {"stays on this machine"}, task
    for task in ("upload call.mp4 to Google Drive", "create Jira issues from bugs.csv"):
        given = await advice(broker, context, task)
        assert not given["candidates"] and "without the file" in given["next"], task
    given = await advice(broker, context, "download budget.xlsx from Google Drive")
    assert offered(given) == ["sutler.starter/google-drive"]


async def test_a_tool_is_not_used_when_the_other_words_say_that_it_is_another_job(make_broker, context):
    broker = await make_broker()
    connect(broker, "forum", get_user={"description": "Get a user's profile."})
    connect(broker, "coins", get_crypto_price={"description": "Get the price of a coin."})
    connect(broker, "harbour", get_berth={"description": "Get a berth."})
    for job, other in (
        ("get the user's profile", "get the user from Okta"),
        ("get the crypto price of Ethereum", "get the price of copper"),
        ("get the berth from Harbour", "cancel the berth in Harbour"),
    ):
        assert (await advice(broker, context, job))["verdict"] == "use", job
        assert (await advice(broker, context, other))["verdict"] != "use", other


async def test_a_tool_is_used_only_if_it_has_both_the_action_and_the_object(make_broker, context):
    broker = await make_broker()
    connect(
        broker,
        "harbour",
        list_containers={"description": "List the containers on the quay."},
        create_permit={"description": "Create a mooring permit."},
        search_papers={"description": "Search the papers of a ship."},
    )
    for job, other in (
        ("list the containers", "list the containers from Maersk"),
        ("create a permit in Harbour", "cancel a permit in Harbour"),
        ("create a mooring permit", "create a building permit"),
        ("search the papers of a ship", "search PubMed for papers"),
    ):
        assert (await advice(broker, context, job))["verdict"] == "use", job
        assert (await advice(broker, context, other))["verdict"] != "use", other


async def test_words_that_a_source_does_not_have_count_against_its_use(make_broker, context):
    broker = await make_broker()
    connect(
        broker,
        "harbour",
        find_berths={"description": "Find free berths."},
        check_cargo={"description": "Check the cargo for leaks."},
        update_permit={"description": "Update a mooring permit."},
        get_traffic_report={"description": "Get the traffic report."},
    )
    for job, other in (
        ("find free berths", "reserve free berths"),
        ("find the berths in Harbour", "audit the berths in Harbour"),
        ("check the cargo for leaks", "check the cargo for insects"),
        ("update the mooring permit", "update the mooring permit fee"),
        ("get the traffic report for today", "get the traffic report for my blog"),
    ):
        assert (await advice(broker, context, job))["verdict"] == "use", job
        assert (await advice(broker, context, other))["verdict"] != "use", other


async def test_a_source_from_the_catalog_comes_before_a_tool_that_only_has_the_words(make_broker, context):
    broker = await make_broker()
    connect(broker, "music", download_from_url={"description": "Download a file from a URL."})
    source = SourceRecord(alias="fetch", kind="package", origin="pypi:x", registry_name="sutler.starter/fetch")
    broker.catalog.save(source, Listing([Capability("fetch", {})]), {})
    assert offered(await advice(broker, context, "fetch the web page https://example.org/a"))[0] == "fetch.fetch"


async def test_a_tool_that_only_may_do_the_job_is_a_near_match_to_check_first(make_broker, context):
    broker = await make_broker([record("org.a/moor", "Cancel a mooring permit.", packages=npm("moor"))])
    connect(broker, "harbour", create_permit={"description": "Create a mooring permit."})
    given = await advice(broker, context, "cancel the mooring permit")
    assert (given["verdict"], offered(given)) == ("add", ["org.a/moor", "harbour.create_permit"])
    assert [card.get("near") for card in given["candidates"]] == [None, True]
    assert given["next"].startswith("First check harbour.create_permit")
    assert "harbour.create_permit" not in offered(await advice(broker, context, "create a QR code"))


async def test_a_source_that_the_task_names_is_offered_by_any_of_its_names(make_broker, context):
    broker = await make_broker([])
    api = SourceRecord(alias="flows", kind="openapi", origin="https://x.test", description="Tideflow API: Of Jobs.")
    broker.catalog.save(api, Listing([Capability("get_log", {"description": "Get the log of a step."})]), {})
    connect(broker, "books", origin="npm:@acme/quillbase-mcp", find={"description": "Find a title."})
    for task, expected in {
        "why did the last step fail in Tideflow?": ["flows.get_log"],
        "anything on owls in Quillbase?": ["books.find"],
        "why did the last step fail in Jobs?": [],
        "fix the bug in the Tideflow client": [],
        "run the tests of the log step": [],
    }.items():
        assert offered(await advice(broker, context, task)) == expected, task


async def test_a_written_library_is_used_only_for_one_of_its_jobs(make_broker, context, monkeypatch):
    broker, pillow = await make_broker(), libraries()["library:pillow"]
    monkeypatch.setattr(Program, "find", lambda *_: "/bin/true")
    given = pillow.write_arguments | {"language": "python"}
    Versions(broker.runtime).register(parse_tool(given.pop("name"), given))
    for name in ("scan.pdf", "report.pdf", "a.jpg"):
        (context.project / name).touch()
    card = (await advice(broker, context, "rotate a.jpg clockwise"))["candidates"][0]
    assert (card["name"], card["description"], card["usage"]) == ("written.pillow", pillow.description, pillow.usage)
    for task in (
        *("get the text out of report.pdf", "read the text in a.jpg", "shrink report.pdf", "OCR a.jpg"),
        *("draw a picture of a cat", "colorize the photo a.jpg", "translate a.jpg into French"),
        *("remove the watermark from a.jpg", "blur the faces in a.jpg"),
    ):
        assert (await advice(broker, context, task))["verdict"] != "use", task
    assert offered(await advice(broker, context, "get the text out of scan.pdf"))[0] == "sutler.starter/ocr"


async def test_a_change_to_a_document_goes_first_to_what_needs_no_approval(make_broker, context):
    broker = await make_broker()
    (context.project / "deck.pptx").touch()
    for task in ("add a slide to an existing deck", "add a slide to deck.pptx"):
        assert offered(await advice(broker, context, task))[0] == "library:python-pptx", task


@pytest.mark.parametrize("written", ['"{}/My Photos/a b.png"', r"{}/My\ Photos/a\ b.png"])
async def test_the_call_has_access_to_a_folder_with_a_space_in_its_name(make_broker, context, written):
    (folder := context.project.parent / "My Photos").mkdir()
    given = await advice(await make_broker(), context, f"resize {written.format(folder.parent)}")
    assert given["candidates"][0]["call"]["arguments"]["access"] == {"read": [str(folder)]}


async def test_an_answer_from_the_catalog_has_no_note_about_the_registry(make_broker, context):
    broker, only = await make_broker(), starters()["sutler.starter/wikipedia"].entry
    source = SourceRecord(alias="w", kind="package", origin="w", registry_name=only.name, version=only.version)
    broker.evidence.record(source, "failed", {})
    answer = await consider(broker, context, "search Wikipedia")
    assert offered(answer["advice"][0])[0] == only.name and "note" not in answer


async def test_a_tie_goes_by_what_was_seen_on_this_machine(make_broker, context):
    broker = await make_broker(ENTRIES)
    for name, verdict in (("a", "failed"), ("c", "listed"), ("d", "verified")):
        source = SourceRecord(alias=name, kind="package", origin=name, registry_name=f"org.{name}/x")
        broker.evidence.record(source, verdict, {})
    assert await names(broker, context, "tide") == [f"org.{name}/x" for name in "dcba"]


async def test_being_connected_wins_a_tie_and_many_calls_do_not_win_more(make_broker, context, monkeypatch):
    broker = await make_broker([record("org.a/moor-z", "Tide berth.", packages=npm("a"))])
    listed = SourceRecord(alias="z", kind="package", origin="z", registry_name="org.a/moor-z")
    broker.evidence.record(listed, "listed", {})
    for alias in ("x", "y"):
        connect(broker, alias, **{f"moor_{alias}": {"description": "Tide berth."}})
    monkeypatch.setattr(broker.call_history, "worked", lambda _: {"x.moor_x": 15, "y.moor_y": 10_000})
    assert (await names(broker, context, "berth"))[:2] == ["x.moor_x", "y.moor_y"]
    monkeypatch.setattr(broker.call_history, "worked", lambda _: {})
    assert await names(broker, context, "berth") == ["x.moor_x", "y.moor_y", "org.a/moor-z"]


async def test_of_two_twins_the_living_one_is_shown_unless_it_is_a_strangers_copy(make_broker, context):
    def published(name, text, year, package):
        made = record(name, text, packages=npm(package))
        next(iter(made["_meta"].values()))["publishedAt"] = f"{year}-01-01T00:00:00Z"
        return made

    entries = [
        published("org.a/tide", "Tide tables.", 2025, "tide"),
        published("org.b/sea", "Sea and tide tables.", 2026, "tide"),
        published("org.c/x", "Best comet tracker ever.", 2025, "c"),
        published("org.d/x", "Best comet tracker ever.", 2026, "d"),
    ]
    broker = await make_broker(entries)
    assert [(await names(broker, context, query))[0] for query in ("tide", "comet")] == ["org.b/sea", "org.c/x"]


async def test_a_package_that_cannot_be_installed_is_remembered(make_broker, context, monkeypatch):
    async def fail(*_):
        raise SutlerError(Code.BUILD_FAILED, "It does not compile.", "Choose another.")

    broker = await make_broker(ENTRIES)
    monkeypatch.setattr(broker.guard, "authorise_add", lambda *_: asyncio.sleep(0))
    monkeypatch.setattr(add, "prepare", fail)
    with pytest.raises(SutlerError, match="compile"):
        await add.add(broker, context, "org.a/x")
    assert offered(await advice(broker, context, "tide tables"))[-1] == "org.a/x"
