"""The official SDK's client drives the real process: each generation of host with each generation of child."""

import json

import anyio
import pytest
from mcp import Client, StdioServerParameters
from mcp_types import ElicitResult

from tests.support.children import SDK_CHILD, legacy_child
from tests.support.scratch import SUTLER, fixture_command

pytestmark = pytest.mark.anyio


def client(sutler, mode, **options):
    server = StdioServerParameters(command=SUTLER[0], args=SUTLER[1:], env=sutler.env, cwd=sutler.project)
    return Client(server, mode=mode, cache=None, read_timeout_seconds=90, **options)


async def said(host, tool, arguments=None, **options):
    return (await host.call_tool(tool, arguments or {}, **options)).content[0].text


async def names(host):
    return [tool.name for tool in (await host.list_tools()).tools]


async def answer_ada(context, params):
    assert params.message == "Who?"
    return ElicitResult(action="accept", content={"name": "Ada"})


@pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
@pytest.mark.parametrize(
    ("child", "revision"), [(legacy_child("--odd"), "2025-06-18"), (SDK_CHILD, "2026-07-28")], ids=["old", "new"]
)
async def test_every_pairing_relays_calls_progress_questions_resources_and_prompts(sutler, mode, child, revision):
    sutler.configure(mount="always")
    steps = []

    async def on_progress(progress, total, message):
        steps.append((progress, total, message))

    async with client(sutler, mode, elicitation_callback=answer_ada) as host:
        added = json.loads(await said(host, "capability_add", {"identifier": child, "alias": "kid"}))
        assert added["status"] == "ok", added
        assert "kid__greet" in await names(host)
        assert await said(host, "kid__revision") == revision
        assert await said(host, "kid__count", progress_callback=on_progress) == "counted"
        assert await said(host, "kid__greet") == "hello Ada"
        assert await said(host, "capability_invoke", {"name": "kid.greet"}) == "hello Ada"
        assert steps == [(1, 2, "step 1"), (2, 2, "step 2")]

        assert "note://welcome" in [str(one.uri) for one in (await host.list_resources()).resources]
        assert (await host.read_resource("note://page/7")).contents[0].text == "page 7"
        assert (await host.get_prompt("kid__review", {"topic": "tea"})).messages[0].content.text == "Review tea."
        by_tool = await host.call_tool(
            "capability_invoke", {"name": "kid.resources/read", "arguments": {"uri": "note://welcome"}}
        )
        assert by_tool.content[0].resource.text == "a note"

        await said(host, "kid__grow")
        with anyio.fail_after(60):
            while "kid__sprout" not in await names(host):
                await anyio.sleep(0.05)
        assert await said(host, "kid__sprout") == "grown"


async def test_a_server_that_can_ask_only_in_the_older_generation_is_moved_to_it(sutler):
    async with client(sutler, "auto", elicitation_callback=answer_ada) as host:
        await said(host, "capability_add", {"identifier": SDK_CHILD, "alias": "kid"})
        assert "Call it again" in await said(host, "capability_invoke", {"name": "kid.greet_the_old_way"})
        assert await said(host, "capability_invoke", {"name": "kid.greet_the_old_way"}) == "hello Ada"


async def test_a_modern_host_is_shown_only_what_the_owner_mounts_and_hears_of_it_on_its_listen(sutler):
    async with client(sutler, "auto") as host:
        assert host.protocol_version == "2026-07-28"
        before = await names(host)
        async with host.listen(tools_list_changed=True) as events:
            await said(host, "capability_add", {"identifier": fixture_command(), "alias": "fx"})
            assert await names(host) == before
            assert await said(host, "capability_invoke", {"name": "fx.echo", "arguments": {"text": "hi"}}) == "hi"

            await anyio.to_thread.run_sync(sutler.json, "mount", "fx")
            with anyio.fail_after(60):
                await anext(aiter(events))
            assert "fx__echo" in await names(host)
