"""Fitting a result into the agent's context. What is cut stays whole behind a handle."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from msgspec import Raw

from sutler.broker.results.handles import Handles
from sutler.core.context import Context, Door
from sutler.core.data import Json, dumps, encode
from sutler.core.errors import Code, SutlerError
from sutler.core.large_json import compacted, opened
from sutler.core.mcp import member
from sutler.core.results import blocks, json_result, text_of, value_of
from sutler.core.text import summary

HANDLE = "sutler/handle"
NOTICE = "sutler/notice"
WARNING = "sutler/warning"
PREVIEW_CHARS = 4000
LARGE_CHARS = 10_000
SCRIPT_ADVICE = "To count, filter or combine it, make the call from a `code.run` script: only its result comes back."

Selector = Callable[[Any], Any]


def selector(expression: str) -> Selector:
    """Compiled before the call, so that a typo in it cannot cost a result."""
    import jmespath

    from sutler.broker.results.selection import PartInterpreter

    try:
        return partial(PartInterpreter().visit, jmespath.compile(expression).parsed)
    except (jmespath.exceptions.JMESPathError, RecursionError) as error:
        next = "Correct it, for example `items[].{id: id, name: name}`."
        raise SutlerError(Code.BAD_SELECT, f"`select` is not a JMESPath expression: {error}", next) from error


def selected(result: Json, select: Selector) -> Json:
    """The chosen part; or the whole result with a note, when nothing can be chosen."""
    answer = None
    for value in json_forms(result):
        try:
            chosen = select(value)
            if not _is_null(chosen):
                return json_result(compacted(chosen))
            answer = answer or noted(json_result(chosen), {"note": f"`select` found only null. {_outline(value)}"})
        except (ValueError, TypeError, RecursionError) as error:
            answer = answer or noted(result, {"note": f"`select` was not applied: {str(error)[:300]}"})
    return answer or noted(result, {"note": "`select` was not applied: the result is not a JSON object or array."})


def json_forms(result: Json) -> Iterator[Json | list[Any]]:
    """Its text, which is what the agent sees, then its structured content. A large text has `Raw` parts."""
    try:
        value = opened(Raw(text_of(result)))
    except ValueError:
        value = value_of({"content": blocks(result)})
    return (form for form in (value, result.get("structuredContent")) if isinstance(form, dict | list))


def _is_null(chosen: Any) -> bool:
    """Or made of nulls, as `{a: a}` is where there is no `a`."""
    if chosen and isinstance(chosen, dict | list):
        return all(map(_is_null, chosen.values() if isinstance(chosen, dict) else chosen))
    return chosen is None


def _outline(value: Json | list[Any]) -> str:
    if isinstance(value, dict):
        return f"The result's keys are {summary(dumps(list(value)), 500)}."
    first = opened(value[0]) if value else None
    keys = f" The first item's keys are {summary(dumps(list(first)), 500)}." if isinstance(first, dict) else ""
    return f"The result is an array of {len(value)}.{keys}"


class NoteBlock(dict[str, Any]):
    """A text block of JSON that Sutler has put into a result. Its type tells it from a source's own text."""


def noted(result: Json, note: Json) -> Json:
    return result | {"content": [*blocks(result), NoteBlock(type="text", text=dumps(note))]}


def with_notice(result: Json, notice: Json) -> Json:
    """For what the agent must read. Claude Code and Codex show only the structured content, where a result has any."""
    if isinstance(structured := result.get("structuredContent"), dict):
        result = result | {"structuredContent": structured | {NOTICE: member(structured, NOTICE) | notice}}
    return noted(result, notice)


def marked(result: Json, key: str, value: Any) -> Json:
    return result | {"_meta": member(result, "_meta") | {key: value}}


def is_binary(block: Json) -> bool:
    return "data" in block or "blob" in member(block, "resource")


def bound(result: Json, handles: Handles, limit: int, context: Context, *, keep_structured: bool, quiet: bool) -> Json:
    """`keep_structured`: the host checks it against an outputSchema. `quiet`: add no block for binary content."""
    chars = binary = 0
    for block in blocks(result):
        if isinstance(text := block.get("text") or member(block, "resource").get("text"), str):
            chars += len(text)
        elif isinstance(data := block.get("data") or member(block, "resource").get("blob"), str):
            binary += len(data)
    structured = result.get("structuredContent")
    structured_chars = 0 if structured is None else len(dumps(structured))
    size = chars + binary + structured_chars
    if limit and max(chars, 0 if keep_structured else structured_chars) > limit:
        handle = handles.store(result, size, context)
        return marked(_preview(result, handle, limit, keep_structured or structured_chars <= limit), HANDLE, handle)
    announce = binary and not quiet
    handle = (handles.store if announce or context.door == Door.CLI else handles.remember)(result, size, context)
    if announce:
        result = noted(result, {"handle": handle, "next": "`results.save` stores this as a file in the project."})
    return marked(result, HANDLE, handle)


def trimming_advice(result: Json, limit: int) -> Json:
    """A notice for a result that is large, yet short enough to be shown whole."""
    if len(encode(result)) <= LARGE_CHARS:  # the quick test, which most results pass
        return {}
    if not LARGE_CHARS < len(whole_text(result)) <= limit or not isinstance(value_of(result), dict | list):
        return {}
    return {"large": f"Next time, `select` trims such a result, as in `items[].name`. {SCRIPT_ADVICE}"}


def whole_text(result: Json) -> str:
    """What `results.read` pages through: the text, or the structured content when that is the larger."""
    text, structured = text_of(result), result.get("structuredContent")
    as_json = "" if structured is None else dumps(structured)
    return as_json if len(as_json) > 2 * len(text) else text


def _preview(result: Json, handle: str, limit: int, keep_structured: bool) -> Json:
    text = whole_text(result)
    shown = text[: min(PREVIEW_CHARS, limit // 2)]
    note = {
        **({"status": "error", "code": Code.TOOL_ERROR} if result.get("isError") else {"status": "ok"}),
        "truncated": True,
        "handle": handle,
        "total_chars": len(text),
        "preview": shown,
        "next": f"Invoke `results.read` with this `handle` and an `offset` ({len(shown)} continues) or a `select`. "
        + SCRIPT_ADVICE,
    }
    others = [block for block in blocks(result) if "text" not in block and "text" not in member(block, "resource")]
    cut = result | {"content": [NoteBlock(type="text", text=dumps(note)), *others]}
    return cut if keep_structured else {key: value for key, value in cut.items() if key != "structuredContent"}
