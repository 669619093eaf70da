"""Text for showing: escaping control characters, shortening to one line, splitting a name, and writing a time."""

import re
import time


def visible(text: str, *, keep: str = "\n\t") -> str:
    """Control and invisible characters as escapes, so that text cannot move a cursor or hide words."""
    if text.isprintable() and text.isascii():
        return text
    return "".join(
        char if char in keep or (char.isprintable() and not _is_blank_mark(char)) else ascii(char)[1:-1]
        for char in text
    )


def _is_blank_mark(char: str) -> bool:
    """Printable by Unicode's categories, yet drawn as nothing: variation selectors and fillers."""
    return "\U000e0100" <= char <= "\U000e01ef" or char in "\u034f\u115f\u1160\u2800\u3164\uffa0"


def summary(text: str, limit: int = 160) -> str:
    """One line of at most `limit` characters."""
    line = " ".join(text[: limit * 8].split())
    return line if len(line) <= limit else line[: limit - 1].rstrip() + "…"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def words(name: str) -> list[str]:
    """The lower-case words of a name in any of the usual spellings: getUserID, get_user-id."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)]


def utc_time(moment: float) -> str:
    """Seconds since the epoch, as 2030-01-31T18:00:00Z."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))
