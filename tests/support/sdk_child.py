"""A server made with the official SDK. It speaks whichever generation it is first addressed in."""

import gc

gc.disable()  # which shortens the imports

from mcp.server.mcpserver import Context, MCPServer  # noqa: E402
from mcp_types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult  # noqa: E402

server = MCPServer("sdk-child")
NAME = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}


@server.tool()
async def revision(ctx: Context) -> str:
    """The protocol revision in use."""
    return ctx.protocol_version


@server.tool()
async def count(ctx: Context) -> str:
    """Report progress twice."""
    for step in (1, 2):
        await ctx.report_progress(step, 2, f"step {step}")
    return "counted"


@server.tool(structured_output=False)
async def greet(ctx: Context) -> str | InputRequiredResult:
    """Ask for a name."""
    if not ctx.input_responses:
        question = ElicitRequest(params=ElicitRequestFormParams(message="Who?", requested_schema=NAME))
        return InputRequiredResult(input_requests={"who": question}, request_state="asked")
    assert ctx.request_state == "asked"
    answer = ctx.input_responses["who"]
    return f"hello {answer.content['name']}" if answer.action == "accept" else answer.action


@server.tool()
async def greet_the_old_way(ctx: Context) -> str:
    """Ask for a name with a request of the server's own."""
    return f"hello {(await ctx.session.elicit_form('Who?', NAME)).content['name']}"


@server.tool()
async def grow(ctx: Context) -> str:
    """Add a tool, and announce it."""
    server.add_tool(lambda: "grown", name="sprout", description="Water the seedlings.")
    await ctx.notify_tools_changed()
    return "growing"


@server.resource("note://welcome")
def welcome() -> str:
    return "a note"


@server.resource("note://page/{number}")
def page(number: str) -> str:
    return f"page {number}"


@server.prompt()
def review(topic: str) -> str:
    return f"Review {topic}."


gc.freeze()
gc.enable()
server.run()
