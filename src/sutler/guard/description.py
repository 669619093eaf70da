"""`Description`: all that a request shows, for the console, the terminal and a host's dialog to lay out."""

import json
import re

import msgspec

from sutler.core.context import Consent, Door
from sutler.core.source import builtin_record
from sutler.core.text import summary
from sutler.guard.blocks import Block, Line, Words, argument_blocks, members, shown, text_block
from sutler.guard.differences import difference
from sutler.guard.pins import Held
from sutler.guard.requests import Action, ApprovalRequest

HOSTS = {  # by how the name starts that each gives in MCP's `clientInfo`
    "claude-code": "Claude Code",
    "claude-ai": "Claude Desktop",
    "codex": "Codex",
    "cursor": "Cursor",
    "gemini-cli": "Gemini CLI",
    "opencode": "opencode",
    "visual studio code": "VS Code",
    "windsurf": "Windsurf",
}
THROUGH = {Door.SCRIPT: "a script", Door.WRITTEN: "a written tool"}
WRITTEN = builtin_record("written")


class Description(msgspec.Struct, frozen=True, kw_only=True):
    """A request as the owner reads it. `prompts.description_of` makes one. It has no invisible characters."""

    reference: str
    headline: str  # "call notes.create"
    asker: str  # "Claude Code"
    summary: Block | None  # what it does, in words that are not Sutler's. The title says whose they are
    reasons: tuple[str, ...]  # why it needs the owner
    facts: dict[str, str]  # what would run and what it would reach, by label
    arguments: tuple[Block, ...]
    replaced: Block | None  # how a file would change. It quotes the file, so no agent or host may get it
    details: tuple[Block, ...]  # code, the parts of a set-up, or how definitions have changed
    choices: dict[Consent, str]  # what each answer but "deny" would allow


def asker_of(request: ApprovalRequest) -> str:
    """A host names itself, so one that is not known is quoted."""
    kind = request.host.rpartition("/")[2].partition(":")[0]  # also of a call that is nested in theirs
    if request.door == Door.TRIGGER or kind == "trigger":
        who = "a trigger"
    elif request.door == Door.CONSOLE:
        who = "the console"
    elif request.door == Door.CLI or kind == "cli":
        who = "the command line"
    elif known := [title for start, title in HOSTS.items() if request.client.lower().startswith(start)]:
        who = known[0]
    else:
        who = f"the host “{summary(request.client, 40)}”" if request.client else "a host that gave no name"
    token = f" with the token {request.token}" if request.token else ""
    return shown(who + token + (f", through {THROUGH[request.door]}" if request.door in THROUGH else ""))


def summary_of(action: Action) -> Block | None:
    if not (text := action.summary.strip()):
        return None
    if action.identity == WRITTEN.identity:
        return text_block("The agent that wrote it says", text)
    if action.identity == builtin_record(action.alias).identity:  # the rest tells an agent how to call it
        return text_block("Its description says", re.split(r"(?<=\.)\s+(?=[A-Z$`])", text, maxsplit=1)[0])
    return text_block(f"The source {action.alias} says", text)


def gist_of(action: Action) -> str:
    """The start of each argument, in one line, by which to tell calls of one tool apart. For an add, its source."""
    if action.kind == "add":
        return summary(action.origin, 140)
    starts = (f"{block.title}: {summary(block.lines[0].text, 50)}" for block in argument_blocks(action.arguments))
    return summary(" · ".join(starts), 140)


def definition_block(held: Held) -> Block:
    old, new = (members(json.loads(json.dumps(one or {}, sort_keys=True))) for one in (held.pinned, held.definition))
    same = Line((Words("The text is the same, but whether it only reads has changed."),), "…")
    return Block(shown(held.name), difference(old, new) or (same,), shown(held.why))
