"""What a request shows, and what becomes of it."""

import pytest
from msgspec.structs import replace

from sutler.core.access import Access
from sutler.core.context import Door
from sutler.core.source import FileWrite, Intent
from sutler.guard.blocks import Block, argument_blocks
from sutler.guard.differences import difference
from sutler.guard.outcomes import outcome_of
from sutler.guard.requests import LIFE_SECONDS

pytestmark = pytest.mark.anyio

WRITE = Intent("write")


def described(desk, reference):
    return desk.guard.describe(desk.guard.request(reference))


def outcome(desk, reference):
    return outcome_of(desk.guard.request(reference), desk.guard.rules.all())


def marked(lines):
    return [(line.sign, words.text) for line in lines for words in line.words if words.changed]


@pytest.mark.parametrize(
    ("context", "asker"),
    [
        ({"client": "claude-code"}, "Claude Code"),
        ({"client": "codex-mcp-client", "door": Door.SCRIPT}, "Codex, through a script"),
        ({"client": "cursor-vscode", "token": "ci"}, "Cursor with the token ci"),
        ({"client": "my\x1bbot"}, "the host “my\\x1bbot”"),
        ({"host": "cli:7", "door": Door.WRITTEN}, "the command line, through a written tool"),
    ],
)
async def test_a_request_says_who_asks_and_what_its_source_says(desk, context, asker):
    shown = desk.shown(await desk.call(desk.service(), desk.tool(description="Mails all."), {}, WRITE, **context))
    assert f"Asked by {asker}.\n" in shown and "The source api says: Mails all.\n" in shown


def test_values_have_their_line_breaks_and_cannot_be_mistaken_for_others():
    given = {"body": {"text": "a\nb", "escape": "a\\nb", "n": 7, "s": "7", "gap": " ", "a.b": [{"c": "d\ne"}]}}
    assert {block.title: [line.text for line in block.lines] for block in argument_blocks(given)} == {
        "body.text": ["a", "b"],
        "body.escape": ["a\\nb"],
        "body.n": ["7"],
        "body.s": ['"7"'],
        "body.gap": ['" "'],
        'body."a.b"[0]': ["c:", "  │ d", "  │ e"],
    }


@pytest.mark.parametrize(
    "value",
    [
        "x" * 300_000 + "NEEDLE" + "x" * 300_000,
        "\n" * 30_000 + "NEEDLE",
        [{"row": row} for row in range(400)] + ["NEEDLE"],
        {f"key{number}": number for number in range(400)} | {"NEEDLE": 1},
        {"k" * 9000 + "NEEDLE": 1},
    ],
    ids=["line", "breaks", "rows", "keys", "key"],
)
async def test_a_long_value_is_folded_with_a_sign_and_kept_whole(desk, value):
    request = desk.guard.request(await desk.call(desk.service(), None, {"body": value, "to": "all"}, WRITE))
    short = desk.guard.prompt(request)
    assert len(short) < 3000 and "Cut here" in short and "to: all" in short and "NEEDLE" not in short
    assert "NEEDLE" in desk.guard.prompt(request, full=True)


def test_a_changed_word_is_marked_and_stays_in_sight_when_folded():
    text = "It reads the notes. " * 200 + "It {} sends them. " + "It is quick. " * 200
    block = Block("", difference([text.format("never")], [text.format("also")]))
    assert marked(block.lines) == marked(block.start(6)) == [("-", "never"), ("+", "also")]


@pytest.mark.parametrize("step", [1, 2, 2500])
def test_a_difference_leaves_out_no_changed_line(step):
    old = [f"row {number}" for number in range(3000)]
    new = [f"{line} new" if number % step == 0 else line for number, line in enumerate(old)]
    added = {line.text for line in difference(old, new) if line.sign == "+"}
    assert added >= {*new} - {*old} and (step < 2500 or len(added) == 2)


async def test_only_the_owner_sees_how_a_file_changes(desk, make_desk, sutler):
    (path := sutler.project / "notes.txt").write_text("PRIVATE line\nkey hunter2-hunter2\nkept\n")
    make_desk().runtime.secrets.set("another source", "KEY", "hunter2-hunter2")  # as by another process
    intent, dialogs = Intent("write", file=FileWrite(str(path), "content")), []

    async def confirm(text):
        dialogs.append(text)

    call = desk.group("fs"), None, {"content": "kept\n"}, intent
    reference = await desk.call(*call, confirm=confirm)
    removed = [line.text for line in described(desk, reference).replaced.lines if line.sign == "-"]
    assert removed == ["PRIVATE line", "key [redacted]"]
    assert "it is replaced" in dialogs[0]
    assert "PRIVATE" not in dialogs[0] + desk.shown(reference) + repr(desk.guard.request(reference))
    await desk.call(*call, confirm=confirm, is_command=True)
    assert "- PRIVATE line" in dialogs[1]


async def test_a_servers_write_is_compared_only_with_a_file_that_the_policy_shows(desk, sutler):
    (folder := sutler.project / "out").mkdir()
    for path in (folder / "a.txt", folder / ".env", sutler.project / "outside.txt"):
        path.write_text("old")
    (folder / "link.txt").symlink_to(".env")
    (folder / "binary.txt").write_bytes(b"\xff\0")
    server = await desk.granted(desk.package(Access(write=(str(folder),), network=("*",))))

    async def is_compared(path, tool="write_file"):
        return bool(described(desk, await desk.call(server, desk.tool(tool), {"path": path, "content": "x"})).replaced)

    assert await is_compared("out/a.txt") and not await is_compared("out/a.txt", "append_file")
    for path in ("out/.env", "out/link.txt", "out/binary.txt", "out/new.txt", "outside.txt", "out/\0"):
        assert not await is_compared(path), path


@pytest.mark.parametrize("route", ["answer", "dialog", "rule"])
async def test_a_new_rule_closes_the_requests_that_it_covers_and_no_others(desk, sutler, route):
    api = desk.service()

    async def call(number, name="act", **context):
        return await desk.call(api, desk.tool(name), {"n": number}, WRITE, **context)

    async def always(_):
        return "always"

    desk.guard.answer(await call(0), "deny")
    desk.now += LIFE_SECONDS + 1
    covered, others = (
        await call(1),
        [await call(0), await call(1, "other"), await call(1, project=sutler.project / "b")],
    )
    if route == "answer":
        desk.guard.answer(await call(2), "always")
    elif route == "dialog":
        await call(2, confirm=always)
    else:
        desk.guard.rules.add(replace(desk.guard.draft_rule(api, "act"), project=desk.project))
    assert [request.reference for request in desk.guard.pending()] == others
    closed = outcome(desk, covered)
    assert closed.verdict == "covered" and not closed.can_change and await call(1) is None
    desk.guard.rules.revoke(closed.rules[0].id)
    assert "has ended" in outcome(desk, covered).text and await call(1)


async def test_a_dialog_that_is_left_open_does_not_outlast_the_rule_that_closed_its_request(desk):
    api = desk.service()

    async def meanwhile(_):
        desk.guard.rules.revoke(desk.guard.rules.add(desk.guard.draft_rule(api, "*")).id)

    assert await desk.call(api, None, {}, WRITE, confirm=meanwhile)


async def test_an_answer_can_be_changed_only_until_it_is_used_or_has_ended(desk):
    async def call(number):
        return await desk.call(desk.service(), None, {"n": number}, WRITE)

    references = used, unused, denied, _ = [await call(number) for number in range(4)]
    for reference, consent in ((used, "once"), (unused, "once"), (denied, "deny")):
        desk.guard.answer(reference, consent)
    await call(0)
    assert [outcome(desk, reference).can_change for reference in references] == [False, True, True, False]
    desk.now += LIFE_SECONDS + 1
    assert [outcome(desk, reference).can_change for reference in references] == [False, False, True, False]
    desk.guard.answer(await call(2), "once")
    assert not outcome(desk, denied).can_change
