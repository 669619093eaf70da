from functools import partial

import pytest
from msgspec.structs import replace

from sutler.broker.operations.add import add
from sutler.broker.operations.verify import verify
from sutler.broker.operations.write import write
from sutler.core.errors import Missing, NeedsApproval, SutlerError
from sutler.core.source import Capability
from sutler.guard.requests import LIFE_SECONDS
from sutler.manifest.up import up
from tests.support.scratch import fixture_command

pytestmark = pytest.mark.anyio

VALUE = "s3cr3t-value-1234"


@pytest.fixture
def post(app, agent, board):
    """How an agent's write ends."""

    async def post(line):
        try:
            await app.broker.invoker.call("board.post", {"line": line}, agent)
        except SutlerError as error:
            return error.code
        return "ok"

    return post


async def test_once_allows_one_call_and_always_allows_more_until_it_is_revoked(owner, board, post):
    assert await post("<i>a</i>\u202e") == "needs_approval"
    page = await owner.open("/")
    assert "<i>a</i>\\u202e" in page.text and "i" not in dict(page.tags)
    assert "repeat the call" in await owner.act(page.form("requests"), consent="once")
    assert [await post("<i>a</i>\u202e") for _ in range(2)] == ["ok", "needs_approval"]
    await owner.act((await owner.open("/")).form("requests"), consent="always")
    assert [await post("b"), await post("c"), len(board.posts())] == ["ok", "ok", 3]
    await owner.act([form for form in (await owner.open("/sources/board")).forms if "revoke" in form[0]][-1])
    assert await post("d") == "needs_approval"
    await owner.act((await owner.open("/")).form("requests"), consent="source")
    assert await post("e") == "ok" and "all calls" in (await owner.open("/sources/board")).text


async def test_a_projects_set_up_is_one_card_that_shows_each_part_as_text(app, agent, owner, sutler):
    entry = 'from = "npm:left-pad"\nwrite = ["."]\nsettings = {A = "<i>a</i>"}\n'
    (sutler.project / "sutler.toml").write_text(f"[sources.one]\n{entry}[sources.two]\n{entry}")
    with pytest.raises(NeedsApproval):
        await up(app.broker, agent)
    page = await owner.open("/")
    assert page.text.count("<i>a</i>") == page.text.count(f"write {sutler.project}") == 2 and "i" not in dict(page.tags)
    assert "repeat the call" in await owner.act(page.form("requests"), consent="once")


async def test_an_answer_holds_only_for_what_was_shown(owner, board, post, clock):
    assert [await post("a"), await post("b")] == ["needs_approval"] * 2
    first, second = (form for form in (await owner.open("/")).forms if "requests" in form[0])
    assert (await owner.send((second[0], first[1]), consent="once")).status_code == 409
    assert (await owner.send(first, consent="perhaps")).status_code == 400
    await owner.act(first, consent="deny")
    assert (await owner.send(first, consent="once")).status_code == 409  # from a page that still shows it waiting
    assert await post("a") == "denied"
    clock.ahead = LIFE_SECONDS + 1
    assert (await owner.send(second, consent="once")).json()["code"] == "expired"
    assert "expired with no answer" in (await owner.open(second[0])).text
    assert board.posts() == []


async def test_a_very_long_argument_is_whole_on_the_requests_own_page(owner, post):
    await post("a" * 200_000 + "MIDDLE" + "z" * 200_000)
    page = await owner.open("/")
    assert "MIDDLE" not in page.text and "See all 400,006 characters" in page.text
    assert "MIDDLE" in (await owner.open(page.form("requests")[0])).text


async def test_the_access_that_an_answer_grants_is_never_folded(app, agent, owner, sutler):
    folders = [sutler.project / f"{'long-name-' * 8}{number}" for number in range(6)]
    for folder in folders:
        folder.mkdir()
    with pytest.raises(NeedsApproval):
        await add(app.broker, agent, fixture_command(), "wide", access={"write": [*map(str, folders)], "network": True})
    page = await owner.open("/")
    assert "could send those files away" in page.text and "details" not in dict(page.tags)


async def test_no_flagged_definition_is_folded_away_among_others(app, agent, owner, board):
    guard, record = app.broker.guard, app.broker.catalog.get("board", agent).record
    for texts in (["Old."] * 7, ["New."] * 4 + ["It hides\u202e."] * 3):
        tools = [Capability(f"t{number}", {"description": about}) for number, about in enumerate(texts)]
        guard.review(record, tools, others=(), granting=False)
    guard.request_held(record, agent)
    in_sight, _, folded = (await owner.open("/")).text.partition("Show 4 more parts")
    assert in_sight.count("A static check found") == 3 and "t3" in folded


async def test_the_history_does_not_cut_a_key_that_was_stored_after_the_request(app, owner, post):
    await post("x" * 40 + VALUE)
    await owner.act((await owner.open("/")).form("requests"), consent="deny")
    app.runtime.secrets.set("one", "KEY", VALUE)
    assert "x" * 40 in (shown := (await owner.open("/history")).text) and VALUE[:6] not in shown


def group_form(page):
    """Its stamps stand beside the requests, outside the form."""
    return page.form("groups")[0], {given["name"]: given["value"] for _, given in page.tags if "form" in given}


async def test_a_groups_answer_covers_only_what_was_displayed_and_still_waits(owner, board, post):
    for line in "abc":
        await post(line)
    page = await owner.open("/")
    await post("late")
    await owner.act(page.form("requests"), consent="deny")
    address, stamps = group_form(page)
    assert (await owner.send((address, dict.fromkeys(stamps, "other")), consent="once")).status_code == 409
    assert await owner.act((address, stamps), consent="once") == "Approved 2 requests."
    assert [await post(line) for line in ("a", "b", "c", "late")] == ["denied", "ok", "ok", "needs_approval"]


async def test_a_file_that_changes_after_its_difference_was_shown_must_be_read_again(app, agent, owner, sutler):
    for name in ("one/a.txt", "two/b.txt"):
        (path := sutler.project / name).parent.mkdir()
        path.write_text("old\n")
        with pytest.raises(NeedsApproval):
            await app.broker.invoker.call("fs.write", {"path": name, "content": "new\n"}, agent)
    page = await owner.open("/")
    assert page.text.count("- old+ new") == 2
    assert (await owner.send(group_form(page), consent="always")).status_code == 400  # two folders, so two rules
    path.write_text("the owner's work\n")
    assert (await owner.send(group_form(page), consent="once")).status_code == 409
    assert len(app.broker.guard.pending()) == 2


async def test_saving_over_a_file_shows_its_difference(app, agent, owner, sutler):
    (sutler.project / "a.csv").write_text("pears,3\n")
    await app.broker.invoker.call("fs.write", {"path": "$OUTBOX/a.csv", "content": "pears,4\n"}, agent)
    saving = {"path": "a.csv", "file": str(next(app.runtime.home.outboxes.glob("*/a.csv"))), "replace": True}
    with pytest.raises(NeedsApproval):
        await app.broker.invoker.call("results.save", saving, agent)
    assert "- pears,3+ pears,4" in (await owner.open("/")).text


async def test_a_changed_tool_shows_its_difference_and_is_released(app, agent, owner, board):
    board.describe("Post two lines.")
    await verify(app.broker, agent, "board")
    inbox = await owner.open("/")
    assert "board has 1 tool held back" in inbox.text
    page = await owner.act(inbox.form("review"))
    assert "- description: Post a line. <img" in page.text and "+ description: Post two lines." in page.text
    await owner.act(page.form("requests"), consent="once")
    assert not app.broker.catalog.get("board", agent).held
    assert (await owner.http.get(owner.address("/waiting"))).json() == []


async def test_written_code_shows_its_difference_from_the_version_before(app, agent, owner):
    code = "def main(arguments):\n    return {'n': 1}\n"
    save = partial(write, app.broker, agent, "count", "Count.", examples=[{"arguments": {}}])
    try:
        await save(code)
    except NeedsApproval as asked:  # where there is no sandbox
        app.broker.answer(asked.reference, "once")
        await save(code)
    with pytest.raises(NeedsApproval):
        await save(code.replace("1", "2"), capabilities=["fs.read", "http.get"])
    page = await owner.open("/")
    assert "Changes since version 1" in page.text and "- return {'n': 1}+ return {'n': 2}" in page.text
    assert "The agent that wrote it saysCount." in page.text
    assert "return {'n': 1}" in (await owner.open("/tool?name=written.count")).text


async def test_a_secret_goes_only_to_the_add_that_was_shown(app, agent, owner, board):
    guard, missing = app.broker.guard, [Missing("API_KEY", "variable", secret=True)]
    shown = replace(app.broker.catalog.get("board", agent).record, alias="next", settings={"SITE": "a"})
    guard.wait_for(shown, missing, agent)
    form = (await owner.open("/")).form("secret")
    guard.wait_for(replace(shown, settings={"SITE": "b"}), missing, agent)
    assert (await owner.send(form, value=VALUE)).status_code == 409
    assert app.runtime.secrets.bindings() == []
    guard.wait_for(shown, missing, agent)
    await owner.act(form, value="cmd:echo never run")
    assert app.runtime.secrets.get(shown.identity, "API_KEY") == "cmd:echo never run"
    assert (await owner.http.get(owner.address("/waiting"))).json() == []
