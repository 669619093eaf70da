"""Text that the owner reads, in titled blocks of lines that can be folded. No line has an invisible character."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from sutler.core.data import Json
from sutler.core.text import visible

ROW_CHARS = 80  # what a row of the screen is taken to hold
NEVER_FOLDED_ROWS = 3
CONTEXT_CHARS = 50  # that a folded line keeps on each side of a changed word
MAX_LINES = 20_000  # of a text. The last one holds all the rest, with its line breaks as escapes
MAX_DEPTH = 12  # of an outline. What lies deeper is JSON on one line
# Each part of an argument is a block of its own, down to this depth and in objects and lists of up to this size.
FLAT_DEPTH, FLAT_KEYS, FLAT_ITEMS = 3, 30, 3
MAX_KEY = 40  # a longer one stands in the block, where it can be folded
PLAIN_KEY = re.compile(r"[\w$@-]+")
LIKE_JSON = re.compile(r'(true|false|null|-?\d+(\.\d+)?(e.?\d+)?)\Z|["\[{]')


class Words(msgspec.Struct, frozen=True):
    """A part of a line."""

    text: str
    changed: bool = False  # in a line of a difference that has changed only in part


class Line(msgspec.Struct, frozen=True):
    """One line of a block. In a difference it has a sign: added, removed, the same, or a count of lines left out."""

    words: tuple[Words, ...]
    sign: Literal["", "+", "-", " ", "…"] = ""

    @property
    def text(self) -> str:
        return "".join(words.text for words in self.words)

    @property
    def rows(self) -> int:
        return max(1, -(-len(self.text) // self.row_chars))

    @property
    def row_chars(self) -> int:
        """Scripts such as Chinese are twice as wide, and take three bytes for a character."""
        return ROW_CHARS // 2 if len(self.text.encode()) > 2 * len(self.text) else ROW_CHARS


class Block(msgspec.Struct, frozen=True):
    """One value, text or difference."""

    title: str
    lines: tuple[Line, ...]
    note: str = ""  # Sutler's own words about it
    folds: bool = True

    @property
    def characters(self) -> int:
        return sum(len(line.text) + 1 for line in self.lines) - 1

    @property
    def size(self) -> str:
        """In characters when it is long for its few lines."""
        count, changed = len(self.lines), sum(line.sign in ("+", "-") for line in self.lines)
        if count < 10 and any(line.rows > 1 for line in self.lines):
            return f"{self.characters:,} characters"
        return f"{count:,} lines" + (f", {changed:,} of them changed" if 0 < changed < count else "")

    def start(self, rows: int) -> tuple[Line, ...] | None:
        """What to show while it is folded to about this many rows. None if all of it fits."""
        fitting = max(rows + 1, NEVER_FOLDED_ROWS)
        if not self.folds or (len(self.lines) <= fitting and sum(line.rows for line in self.lines) <= fitting):
            return None
        kept, most = [], rows if len(self.lines) == 1 else max(1, rows // 3)
        for line in self.lines:
            if rows <= 0:
                break
            kept.append(_cut(line, 1 if line.sign == " " else min(rows, most)))
            rows -= kept[-1].rows
        return tuple(kept)


def _cut(line: Line, rows: int) -> Line:
    """A changed word stays in sight, however far into the line it is."""
    if line.rows <= rows:
        return line
    room, kept = rows * line.row_chars - 1, []
    context = min(CONTEXT_CHARS, room // 3)
    for index, words in enumerate(line.words):
        text = words.text
        if not words.changed and index < len(line.words) - 1 and len(text) > 2 * context:
            text = f"{text[:context] if index else ''}…{text[-context:]}"
        kept.append(replace(words, text=text if len(text) <= room else f"{text[:room]}…"))
        if (room := room - len(text)) < 0:
            break
    return replace(line, words=tuple(kept))


def shown(text: str) -> str:
    return visible(text.replace("\t", "    "), keep="")


def text_block(title: str, text: str) -> Block:
    return Block(shown(title), tuple(Line((Words(shown(line)),)) for line in text.split("\n", MAX_LINES)))


def argument_blocks(arguments: Json) -> list[Block]:
    """A block for each value, named like `body.title`, so that a long one cannot push a short one out of sight."""
    found = _flattened(arguments, "", 0) if arguments else ()
    return [text_block(name or "…", "\n".join(outline(value))) for name, value in found]


def _flattened(value: Any, name: str, depth: int) -> Iterator[tuple[str, Any]]:
    if depth == FLAT_DEPTH:
        yield name, value
    elif isinstance(value, dict) and 0 < len(value) <= FLAT_KEYS:
        for key, inner in value.items():
            if len(_key(key)) <= MAX_KEY:
                yield from _flattened(inner, f"{name}{'.' * bool(name)}{_key(key)}", depth + 1)
            else:
                yield name, {key: inner}
    elif isinstance(value, list) and len(value) <= FLAT_ITEMS and not _fits_a_line(value):
        for index, inner in enumerate(value):
            yield from _flattened(inner, f"{name}[{index}]", depth + 1)
    else:
        yield name, value


def outline(value: Any, depth: int = 0) -> list[str]:
    """Any JSON value as lines, with its strings' own line breaks. A bar starts each line of a string within it."""
    if isinstance(value, str):
        is_plain = value and value == value.strip() and not LIKE_JSON.match(value)
        return value.split("\n") if is_plain or "\n" in value.strip() else [_json(value)]
    return [_json(value)] if _fits_a_line(value) or depth >= MAX_DEPTH else members(value, depth)


def members(value: Json | list[Any], depth: int = 0) -> list[str]:
    """The outline of an object or a list, in which each member starts a line."""
    lines = []
    for key, inner in value.items() if isinstance(value, dict) else (("", item) for item in value):
        head, below = f"{_key(key)}:" if isinstance(value, dict) else "-", outline(inner, depth + 1)
        if len(below) == 1 and (isinstance(inner, str) or _fits_a_line(inner)):
            lines.append(f"{head} {below[0]}")
        else:
            lines += [head, *(f"  {'│ ' * isinstance(inner, str)}{line}" for line in below)]
    return lines


def _fits_a_line(value: Any) -> bool:
    """True of a number and the like, and of a short list or object of such values, as a table's row is."""
    if not isinstance(value, dict | list):
        return True
    items = value.values() if isinstance(value, dict) else value
    is_flat = not any(isinstance(item, dict | list) or (isinstance(item, str) and "\n" in item) for item in items)
    return is_flat and len(_json(value)) <= ROW_CHARS


def _key(key: str) -> str:
    return key if PLAIN_KEY.fullmatch(key) else _json(key)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
