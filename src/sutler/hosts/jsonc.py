"""JSON with comments and trailing commas. An edit changes only the member that it is about."""

import json
import re
from collections.abc import Sequence
from typing import Any

import msgspec

Keys = Sequence[str | int]

STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?'  # an unclosed one matches too, or it would be read again from each \"
COMMENT = STRING + r"|(//[^\r\n]*|/\*(?s:.*?)(?:\*/|\Z))"
TRAILING_COMMA = STRING + r"|[\[{,]\s*,|(,)(?=\s*[\]}])"
SPACE = " \t\r\n"


def loads(text: str) -> Any:
    """The value; {} for a text that has none. Raises ValueError, which names the line."""
    try:
        try:
            return json.loads(text)
        except ValueError:
            plain = _blank(TRAILING_COMMA, _blank(COMMENT, text))
            return json.loads(plain) if plain.strip(SPACE) else {}
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def put(text: str, keys: Keys, value: Any) -> str:
    """Set a member, making the objects on the way. An index past the end of an array appends to it."""
    if not _blank(COMMENT, text).strip(SPACE):
        newline = _newline(text)
        text += (newline if text.strip() and not text.endswith("\n") else "") + "{}" + newline
    layout = _Layout(text)
    start = layout.skip(0)
    for depth, key in enumerate(keys):
        items, close = layout.items(start)
        if (item := _find(items, key)) is None:
            for inner in reversed(keys[depth + 1 :]):
                value = [value] if isinstance(inner, int) else {inner: value}
            return layout.append(start, items, close, key, value)
        start = item.value
    assert item is not None
    indent = layout.indent(item.start) if layout.opens_line(item.start) else None
    return text[: item.value] + layout.render(value, indent) + text[item.end :]


def drop(text: str, keys: Keys) -> str:
    """Remove a member that exists. It undoes the `put` that added it."""
    layout = _Layout(text)
    inner = layout.skip(0)
    for key in keys:
        start = inner
        items, close = layout.items(start)
        item = _find(items, key)
        assert item is not None
        inner = item.value
    assert item is not None
    first = len(text[: item.start].rstrip(SPACE))
    after = text[item.end : close] if item.comma is None else text[item.end : item.comma] + text[item.comma + 1 : close]
    under_comment = layout.uncommented[first - 1] == " "
    if "\n" in text[first : item.start] and (after + "}" * under_comment).split("\n")[0].strip():
        first, after = item.start, after.lstrip(" \t")  # what follows on its line must not join a comment above
    elif "\n" not in text[first : item.start] and item is items[0] and len(items) > 1 and after[:1] == " ":
        first, after = item.start, after[1:]
    before = text[start + 1 : first]
    if item.comma is None and len(items) > 1:
        comma = items[-2].comma
        assert comma is not None
        before = text[start + 1 : comma] + text[comma + 1 : first]
    rest = before + after
    return text[: start + 1] + (rest if rest.strip(SPACE) else "") + text[close:]


class _Item(msgspec.Struct):
    """Positions in the text."""

    key: str | int
    start: int
    value: int
    end: int
    comma: int | None


class _Layout:
    """Where things are in a valid text, and how it is indented."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.uncommented = _blank(COMMENT, text)
        self.plain = _blank(TRAILING_COMMA, self.uncommented)
        self.newline = _newline(text)
        indented = re.search(r'^([ \t]+)"', text, re.MULTILINE)
        self.unit = indented[1] if indented else "  "

    def skip(self, at: int) -> int:
        while self.uncommented[at] in SPACE:
            at += 1
        return at

    def items(self, start: int) -> tuple[list[_Item], int]:
        """The members of the object or array that opens at `start`, and where it closes."""
        decode = json.JSONDecoder().raw_decode
        items: list[_Item] = []
        at = self.skip(start + 1)
        while self.plain[at] not in "]}":
            key, value = len(items), at
            if self.plain[start] == "{":
                key, colon = decode(self.plain, at)
                value = self.skip(self.skip(colon) + 1)
            end = decode(self.plain, value)[1]
            following = self.skip(end)
            comma = following if self.uncommented[following] == "," else None
            items.append(_Item(key, at, value, end, comma))
            at = following if comma is None else self.skip(comma + 1)
        return items, at

    def opens_line(self, at: int) -> bool:
        return not self.text[self.text.rfind("\n", 0, at) + 1 : at].strip()

    def indent(self, at: int) -> str:
        line = self.text[self.text.rfind("\n", 0, at) + 1 : at]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def render(self, value: Any, indent: str | None) -> str:
        if indent is None:
            return json.dumps(value, ensure_ascii=False)
        return json.dumps(value, ensure_ascii=False, indent=self.unit).replace("\n", self.newline + indent)

    def append(self, start: int, items: list[_Item], close: int, key: str | int, value: Any) -> str:
        text = self.text
        label = json.dumps(key, ensure_ascii=False) + ": " if isinstance(key, str) else ""
        at = len(text[:close].rstrip(SPACE))  # after any comment, which stays with the member that it is about
        if not items:
            indent = self.indent(start) + self.unit
            tail = text[at:close] if "\n" in text[at:close] else self.newline + self.indent(start)
            return text[:at] + self.newline + indent + label + self.render(value, indent) + tail + text[close:]
        last = items[-1]
        if self.opens_line(last.start):
            indent = self.indent(last.start)
            member = self.newline + indent + label + self.render(value, indent)
        else:
            at = last.end if last.comma is None else last.comma + 1
            member = " " + label + self.render(value, None)
        if last.comma is not None:
            return text[:at] + member + "," + text[at:]
        return text[: last.end] + "," + text[last.end : at] + member + text[at:]


def _find(items: list[_Item], key: str | int) -> _Item | None:
    """Of two members with one name, parsers keep the last."""
    return next((item for item in reversed(items) if item.key == key), None)


def _blank(pattern: str, text: str) -> str:
    """Spaces in place of the pattern's group, so that every position and line number stays true."""

    def blanked(match: re.Match[str]) -> str:
        if not match[1] or (match[1].startswith("/*") and not match[1][2:].endswith("*/")):
            return match[0]
        return re.sub(r"[^\r\n]", " ", match[1])

    return re.sub(pattern, blanked, text)


def _newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"
