"""The text of a request as the owner reads it. Nothing that a source or an agent wrote can pose as a line of ours."""

import json
import time
from collections.abc import Mapping
from typing import Any

from sutler.core.access import Access
from sutler.core.context import Consent, Question, word_for
from sutler.core.text import visible
from sutler.guard.policy import FINDING, GAP, INSTALL, PERMIT, SECRET
from sutler.guard.requests import Action, ApprovalRequest, shortened
from sutler.guard.rules import RUN, Rule
from sutler.guard.sessions import is_session
from sutler.guard.tokens import name_in

MAX_SHOWN_TEXT = 2000  # of one argument, unless all is asked for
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


def prompt(request: ApprovalRequest, *, full: bool = False, offer: Mapping[Consent, str] | None = None) -> str:
    """It ends in the answers of `offer`, by default all that can be given, and what each would allow."""
    lines = [f"Request {request.reference}: {headline(request.action)}", ""]
    lines += [describe(request.action, request.project, full=full), ""]
    answers = choices(request) if offer is None else offer
    return "\n".join(lines + [f"  {word_for(consent):<8}{meaning}" for consent, meaning in answers.items()])


def question(request: ApprovalRequest, is_command: bool) -> Question:
    """For asking in place. A command is no host that could disconnect."""
    offer = choices(request)
    if is_command:
        offer.pop("host", None)
    asked = Question(prompt(request, offer=offer))
    asked.answers = tuple(offer)
    return asked


def facts(action: Action, project: str) -> dict[str, str]:
    """What would run and what it would reach, a line for each label."""
    known = {
        "Source": f"{action.origin} {action.version}".strip(),
        "Settings": action.settings and json.dumps(action.settings, ensure_ascii=False),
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
    rest = ", and all else in every project" if grant.access.endpoints or {*grant.marks} - {INSTALL} else ""
    return f"The folders are granted {where}{rest}."


def describe(action: Action, project: str, *, full: bool = False) -> str:
    lines = [f"  {label + ':':<11}{value}" for label, value in facts(action, project).items()]
    if action.kind == "call":
        arguments = action.arguments if full else shortened(action.arguments, MAX_SHOWN_TEXT)
        lines += ["  Arguments:", *_quoted(json.dumps(arguments, indent=2, ensure_ascii=False).split("\n"))]
        if arguments != action.arguments:
            lines.append("  Long text is cut here: `sutler approve --full` shows more.")
    if action.detail:
        lines += ["  Detail:", *_quoted(action.detail.split("\n"))]
    for part in action.parts:
        lines += ["", f"  {_line(part.alias)}", *_part(part)]
    for item in action.held:
        lines += ["", f"  {_line(item.name)}: {_line(item.why)}", *_quoted(item.difference())]
    if action.reasons and not action.held:
        lines += ["", "It needs you because:", *(f"  - {_line(reason)}" for reason in action.reasons)]
    return "\n".join(lines)


def part_facts(part: Action) -> dict[str, str]:
    """As `facts`, without those that the whole request states."""
    known = {label: value for label, value in facts(part, "").items() if label not in ("Project", "Scope")}
    return known | ({"Allows": OFFLINE_CALLS} if part.grant and part.grant.covers_calls else {})


def _part(part: Action) -> list[str]:
    lines = [f"  {label + ':':<11}{value}" for label, value in part_facts(part).items()]
    return [f"  {line}" for line in (*lines, *_quoted(part.detail.split("\n") if part.detail else []))]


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
    lasting = f" The grant ({terms(action.grant)}) lasts until you revoke it." if action.grant else ""
    if action.asks_each_time:
        return {"once": f"Allow this one call. The next one asks again.{lasting}"}
    if action.rule is None:
        return {"once": f"Allow it.{lasting}"}
    this, every = f"{_line(action.name)} with any arguments", f"all calls to {_line(action.alias)}, writes too"
    offer: dict[Consent, str] = {"once": f"Allow this one call.{lasting}"}
    stays = " The grant lasts until you revoke it." if action.grant else ""
    if request.run and not action.only_itself:
        offer["run"] = f"Allow {every}, within this access, for this run of the script or written tool.{stays}"
    offer["host"] = f"Allow {this}, within this access, until this host disconnects.{stays}"
    offer["always"] = f"Always allow {this}, within this access, in {HERE}."
    if not action.only_itself:
        offer["source"] = f"Always allow {every}, within this access, in {HERE}."
    return offer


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
        parts.append(reach(rule.access) if rule.grant else f"with at most: {reach(rule.access)}")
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


def _quoted(lines: list[str]) -> list[str]:
    return [f"    | {_line(line.expandtabs(4))}" for line in lines]
