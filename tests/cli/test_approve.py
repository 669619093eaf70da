"""`sutler approve` with no reference, at a terminal."""

import re

import pytest

from sutler.broker.operations.add import add
from tests.broker.notes import refused
from tests.remote.providers import MockProvider
from tests.remote.terminal import Terminal

pytestmark = pytest.mark.anyio

KEY = "a-key-that-is-never-shown"


@pytest.mark.heavy
async def test_the_owner_goes_through_requests_keys_and_held_tools(sutler, agent):
    for alias in ("notes", "blog", "wiki"):
        await agent.add(alias)
    notes = [await agent.ask("notes", f"Dear all,\nnote {number}") for number in range(3)]
    blog, wiki = await agent.ask("blog", "a post"), await agent.ask("wiki", "a page")
    await agent.wait_for_keys("weather", "X-Key", "X-Account")
    await agent.wait_for_keys("unwanted", "X-Key")
    await agent.hold("odd")

    typed = [("Allow all 3?", "y"), ("Allow?", "n"), ("Allow?", "s"), ("Allow?", "skip")]
    typed += [("Give it?", "y"), ("hidden", KEY), ("hidden", f"{KEY}-2"), ("Give it?", "n"), ("Allow?", "y")]
    done = sutler.on_terminal("approve", typed=typed)

    assert (done.returncode, KEY in done.stdout) == (0, False)
    assert agent.states(*notes, blog, wiki) == ["approved"] * 3 + ["denied", "pending"]
    assert all(f"| note {number}" in done.stdout for number in range(3))
    assert "The source notes says: Create a note and email it to all subscribers" in done.stdout
    assert f"`sutler approve {blog}` changes your answer" in done.stdout and "Still waiting: 1." in done.stdout
    assert [item["name"] for item in sutler.json("secret", "list")["secrets"]] == ["X-Account", "X-Key"]
    left = sutler.json("approvals")
    assert (left["secrets"], left["held"]) == ([], [])
    assert not (await agent.create("notes", "Dear all,\nnote 1")).get("isError")


async def test_a_rule_from_one_request_of_a_group_closes_the_others_and_says_how_to_end_it(sutler, agent):
    await agent.add("notes")
    references = [await agent.ask("notes", f"note {number}") for number in range(3)]
    done = sutler.on_terminal("approve", typed=[("Allow all 3?", "e"), ("Allow?", "n"), ("Allow?", "a")])
    assert agent.states(*references) == ["denied", "settled", "settled"] and "Nothing else waits" in done.stdout
    undo = re.search(r"`sutler (rule revoke \S+)` ends it", done.stdout)[1]
    assert sutler.run(*undo.split()).returncode == 0
    assert await agent.ask("notes", "another")


async def test_what_is_typed_ahead_answers_nothing(sutler, agent):
    for alias in ("notes", "blog"):
        await agent.add(alias)
    references = await agent.ask("notes", "read"), await agent.ask("blog", "unread")
    typed = [("Allow?", "y\ny"), ("Allow?", "q")]
    assert sutler.on_terminal("approve", typed=typed).returncode == 0
    assert agent.states(*references) == ["approved", "pending"]

    assert sutler.run("approve", input="y\n").returncode == 3
    assert sutler.on_terminal("approve", "--always").returncode == 2
    assert agent.states(references[1]) == ["pending"]


@pytest.mark.heavy
async def test_a_request_that_was_answered_elsewhere_meanwhile_keeps_that_answer(sutler, agent):
    await agent.add("notes")
    reference = await agent.ask("notes", "a note")
    with Terminal(sutler, "approve") as terminal:
        terminal.answer("Allow?", "what?")
        agent.broker.answer(reference, "deny")
        terminal.screen = ""
        terminal.answer("Allow?", "y")
        assert terminal.finish() == 0 and "has changed since it was shown" in terminal.screen
    assert agent.states(reference) == ["denied"]


@pytest.mark.heavy
async def test_an_add_that_waits_for_a_login_names_its_command_and_can_be_refused(sutler, agent):
    with MockProvider() as provider:
        adding = agent.broker, agent.context, f"mcp:{provider.url}/mcp", "far"
        agent.broker.answer((await refused(add(*adding))).reference, "once")
        assert (await refused(add(*adding))).code == "needs_input"
        left = sutler.on_terminal("approve", typed=[("Answer?", "")]).stdout
        assert "needs a login" in left and "`sutler login far`" in left and "Still waiting: 1." in left
        assert "Refused. `sutler login far`" in sutler.on_terminal("approve", typed=[("Answer?", "n")]).stdout
        assert (await refused(add(*adding))).code == "denied"
        assert "Nothing waits" in sutler.on_terminal("status").stdout
