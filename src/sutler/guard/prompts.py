"""The text of a request as the owner reads it. Nothing that a source or an agent wrote can pose as a line of ours."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sutler.core.access import Access
from sutler.core.context import Consent, Question, word_for
from sutler.core.text import visible
from sutler.core.wording import pairs
from sutler.guard.policy import FINDING, GAP, INSTALL, PERMIT, SECRET
from sutler.guard.requests import Action, ApprovalRequest
from sutler.guard.rules import RUN, Rule
from sutler.guard.sessions import is_session
from sutler.guard.tokens import name_in

if TYPE_CHECKING:
    from sutler.guard.blocks import Block
    from sutler.guard.description import Description

ARGUMENT_ROWS = 40  # that a call's arguments share, unless all is asked for
SUMMARY_ROWS = 5
TITLE_ORIGIN_CHARS = 60
HERE = "this project and its worktrees"
OFFLINE_CALLS = "all its calls, writes too, while it has no network and no secret"


def headline(action: Action) -> str:
    if action.kind == "add":
        return _line(f"add {action.origin} as {action.alias}")
    if action.kind == "call":
        return _line(f"call {action.name}")
    if action.kind == "setup":
        return _line(f"set up {', '.join(part.alias for part in action.parts)} from {action.origin}")
    names = ", ".join(item.name for item in action.held[:3]) + (" and more" if len(action.held) > 3 else "")
    return _line(f"trust the definition of {names} in {action.alias}")


def title(action: Action) -> str:
    """The headline as a heading. A long origin, such as a command line, is left to the facts below it."""
    is_long = action.kind == "add" and len(action.origin) > TITLE_ORIGIN_CHARS
    words = _line(f"add a source as {action.alias}") if is_long else headline(action)
    return words[0].upper() + words[1:]


def description_of(request: ApprovalRequest) -> "Description":
    """Fit for a host, since it says nothing of what is in a file. `Guard.describe` gives the owner's."""
    from sutler.guard import blocks, description

    action = request.action
    where = f"If it exists, it is replaced. The console and `sutler approve {request.reference}` show the changes."
    return description.Description(
        reference=request.reference,
        headline=headline(action),
        asker=description.asker_of(request),
        summary=description.summary_of(action),
        reasons=() if action.held else tuple(map(_line, action.reasons)),
        facts=facts(action, request.project),
        arguments=tuple(blocks.argument_blocks(action.arguments)),
        replaced=blocks.Block("The file", (), where) if action.file else None,
        details=tuple(_details(action)),
        choices=choices(request),
    )


def _details(action: Action) -> Iterator["Block"]:
    from sutler.guard.blocks import text_block
    from sutler.guard.description import definition_block

    if action.detail:
        yield text_block("Detail", action.detail)
    for part in action.parts:
        yield text_block(part.alias, "\n".join(_labelled(_part_facts(part))))
        if part.detail:
            yield text_block(f"Detail of {part.alias}", part.detail)
    yield from map(definition_block, sorted(action.held, key=lambda held: not held.findings))


def prompt(request: ApprovalRequest, *, full: bool = False, offer: Mapping[Consent, str] | None = None) -> str:
    return text_of(description_of(request), full=full, offer=offer)


def text_of(shown: "Description", *, full: bool = False, offer: Mapping[Consent, str] | None = None) -> str:
    """It ends in the answers of `offer`, by default all that can be given, and what each would allow."""
    lines = [f"Request {shown.reference}: {shown.headline}", f"Asked by {shown.asker}.", ""]
    lines += _block(shown.summary, None if full else SUMMARY_ROWS) if shown.summary else []
    lines += [f"  {line}" for line in _labelled(shown.facts)]
    rows = None if full else max(SUMMARY_ROWS, ARGUMENT_ROWS // max(1, len(shown.arguments)))
    lines += ["  Arguments:"] * bool(shown.arguments)
    lines += [f"  {line}" for block in shown.arguments for line in _block(block, rows)]
    lines += _block(shown.replaced, None if full else ARGUMENT_ROWS) if shown.replaced else []
    lines += [line for block in shown.details for line in _block(block, None)]
    answers = shown.choices if offer is None else offer
    lines += [*_reasons(shown.reasons), ""]
    return "\n".join(lines + [f"  {word_for(consent):<8}{meaning}" for consent, meaning in answers.items()])


def question(shown: "Description", is_command: bool) -> Question:
    """For asking in place. A command is no host that could disconnect."""
    offer = {consent: text for consent, text in shown.choices.items() if not (is_command and consent == "host")}
    asked = Question(text_of(shown, offer=offer))
    asked.answers = tuple(offer)
    return asked


def facts(action: Action, project: str) -> dict[str, str]:
    """What would run and what it would reach, a line for each label."""
    known = {
        "Source": action.origin + (f" (version {action.version})" if action.version else ""),
        "Settings": ", ".join(pairs(action.settings)),
        "Code hash": action.code_hash[:16],
        "Sandbox": action.sandbox,
        "Access": (action.kind == "add" or action.access != Access()) and reach(action.access),
        "Goes to": action.destination,
        "Project": project or "none",
        "Scope": _scope(action, project),
    }
    return {label: _line(value) for label, value in known.items() if value}


def _scope(action: Action, project: str) -> str:
    """Where any approval of it lasts. Only folders belong to a project."""
    if action.held:
        return "The definitions are trusted in every project."
    if not (grant := action.grant):
        return ""
    if not grant.access.folders:
        return "The grant holds in every project."
    where = f"in {HERE}" if project else "to callers that have no project"
    others = {"its keys": SECRET in grant.marks, "its addresses": bool(grant.access.endpoints)}
    others["all else that it needs"] = bool({*grant.marks} - {INSTALL, SECRET})
    rest = " and ".join(name for name, has in others.items() if has)
    return f"The folders are granted {where}." + (f" Your consent to {rest} holds in every project." if rest else "")


def describe(action: Action, project: str) -> str:
    """An add that has no request, as when the owner gives it a secret."""
    return "\n".join([*(f"  {line}" for line in _labelled(facts(action, project))), *_reasons(action.reasons)])


def _part_facts(part: Action) -> dict[str, str]:
    """As `facts`, without those that the whole request states."""
    known = {label: value for label, value in facts(part, "").items() if label not in ("Project", "Scope")}
    return known | ({"Allows": OFFLINE_CALLS} if part.grant and part.grant.covers_calls else {})


def choices(request: ApprovalRequest) -> dict[Consent, str]:
    """What each answer that makes sense for this request would allow."""
    offer = _answers(request)
    if not is_session(request.host):
        offer.pop("host", None)
    return offer


def _answers(request: ApprovalRequest) -> dict[Consent, str]:
    action = request.action
    if action.kind == "definition":
        return {"once": "Trust what is shown. A further change is held back again."}
    if action.kind == "setup":
        return {"once": f"Set up all of it. Each keeps this access until you revoke it, its folders in {HERE}."}
    if action.kind == "add":
        added = "Add it. It keeps this access until you revoke it."
        if not action.writes_ask:
            return {"once": added}
        if action.grant and action.grant.covers_calls:
            return {
                "once": f"{added} This allows {OFFLINE_CALLS}.",
                "host": "Add it, but allow its calls only until this host disconnects. After that, each write asks.",
                "always": f"Add it, and always allow all its calls in {HERE}, even if you give it a secret.",
            }
        return {
            "once": f"{added} Each call that may write asks again.",
            "host": "Add it, and allow all its calls, writes too, until this host disconnects.",
            "always": f"Add it, and always allow all its calls, writes too, in {HERE}.",
        }
    if action.asks_each_time:
        return {"once": f"Allow this one call. The next one asks again.{lasting(action)}"}
    if action.rule is None:
        return {"once": f"Allow it.{lasting(action)}"}
    this, every = f"{_line(action.name)} with any arguments", f"all calls to {_line(action.alias)}, writes too"
    offer: dict[Consent, str] = {"once": f"Allow this one call.{lasting(action)}"}
    stays = " The grant lasts until you revoke it." if action.grant else ""
    if request.run and not action.only_itself:
        offer["run"] = f"Allow {every}, within this access, for this run of the script or written tool.{stays}"
    offer["host"] = f"Allow {this}, within this access, until this host disconnects.{stays}"
    offer["always"] = f"Always allow {this}, within this access, in {HERE}."
    if not action.only_itself:
        offer["source"] = f"Always allow {every}, within this access, in {HERE}."
    return offer


def lasting(action: Action) -> str:
    """What stays of approving a call once, as a sentence to append."""
    return f" The grant ({terms(action.grant)}) lasts until you revoke it." if action.grant else ""


def limit(access: Access) -> str:
    """The access within which a rule holds."""
    return f"while its access is no more than “{reach(access)}”" if access.sandbox else "with or without a sandbox"


def reach(access: Access) -> str:
    if not access.sandbox:
        return "everything (no sandbox)"
    parts = [f"read {folder}" for folder in access.read] + [f"write {folder}" for folder in access.write]
    parts += ["the public internet" if host == "*" else f"reach {host}" for host in access.network]
    return ", ".join(parts) or "no files, no network"


def terms(rule: Rule) -> str:
    """What a rule allows, in a line."""
    parts = ["all calls" if rule.calls == ("*",) else f"calls to {', '.join(rule.calls)}"] if rule.calls else []
    if rule.access != Access():
        parts.append(reach(rule.access) if rule.grant else limit(rule.access))
    if rule.covers_calls and rule.access.write:
        parts.append(OFFLINE_CALLS)
    parts += [f"use of {mark.removeprefix(PERMIT)}" for mark in rule.marks if mark.startswith(PERMIT)]
    named = {SECRET: "its secrets", GAP: "sandbox gaps", FINDING: "static findings"}
    named |= {"code:": "code from outside the project", "index:": "the project's package index"}
    parts += [words for start, words in named.items() if any(mark.startswith(start) for mark in rule.marks)]
    return _line("; ".join(parts) or "being added")


def extent(rule: Rule) -> str:
    """Where and how long a rule holds."""
    everywhere = rule.project is None or not (rule.calls or rule.access.folders)
    where = "everywhere" if everywhere else f"in {rule.project}" if rule.project else "outside any project"
    where += f", for the tenant {name_in(rule.tenant)}" if rule.tenant else ""
    if rule.host:
        return _line(f"{where}, until its {'run ends' if rule.host.startswith(RUN) else 'host disconnects'}")
    return _line(where + (time.strftime(", until %Y-%m-%d %H:%M", time.localtime(rule.until)) if rule.until else ""))


def _line(text: Any) -> str:
    return visible(str(text), keep="")


def _labelled(known: Mapping[str, str]) -> list[str]:
    return [f"{label + ':':<11}{value}" for label, value in known.items()]


def _reasons(reasons: Sequence[str]) -> list[str]:
    return ["", "It needs you because:", *(f"  - {_line(reason)}" for reason in reasons)] if reasons else []


def _block(block: "Block", rows: int | None) -> list[str]:
    """A bar starts each line that is not ours. Changed words are marked as `git diff --word-diff` marks them."""
    start = block.start(rows) if rows else None
    if not (start or block.note) and len(block.lines) == 1 and not block.lines[0].sign:
        return [f"  {block.title}: {block.lines[0].text}"]
    lines = [f"  {block.title}: {block.note}".rstrip()]
    for line in start or block.lines:
        marked = "{{+{}+}}" if line.sign == "+" else "[-{}-]"
        text = "".join(marked.format(words.text) if words.changed else words.text for words in line.words)
        lines.append(f"    | {line.sign}{' ' * bool(line.sign)}{text}")
    return lines + [f"    Cut here, of {block.size}. `sutler approve --full` and the console show all."] * bool(start)
