"""Printing for a person. Text from agents and servers is never taken as markup or as control characters."""

import contextlib
import json
import shlex
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from sutler.cli import plain
from sutler.core import wording
from sutler.core.data import Json, dumps
from sutler.core.errors import NeedsInput, SutlerError
from sutler.core.text import visible

QUIET_SECONDS = 0.5
MAX_NAME = 45  # of a table's first column, which is kept whole up to this width, to be copied

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def say(text: str = "") -> None:
    print(visible(text), flush=True)


def note(text: str) -> None:
    """On stderr, so that it never mixes with a result."""
    print(visible(text), file=sys.stderr, flush=True)


def reworded(text: str) -> str:
    """One of Sutler's own sentences, for whoever reads it: the owner at a terminal, or else an agent in its shell."""
    return wording.for_owner(text) if sys.stdout.isatty() or sys.stderr.isatty() else wording.without_tools(text)


def explained(error: SutlerError) -> str:
    """Its cause and its next step, in one paragraph."""
    return reworded(f"{error.message} {error.next}")


def warn(*problems: str) -> None:
    for problem in problems:
        note(f"Warning: {reworded(problem)}")


def says_yes(question: str) -> bool:
    return answer_to(question) in ("y", "yes")


def answer_to(question: str, *, after_answer: bool = False) -> str | None:
    """The line that is typed once the question is on the screen, in lower case. None at the end of input.

    What was typed earlier is dropped, since it answers something unread. With `after_answer`, a repeated key may
    still be on its way, so the question waits until the keyboard is quiet.
    """
    if sys.stdin.isatty():
        _drop_typed(QUIET_SECONDS if after_answer else 0)
    print(question, end="", file=sys.stderr, flush=True)
    return line.strip().lower() if (line := sys.stdin.readline()) else None


def _drop_typed(quiet_seconds: float) -> None:
    if sys.platform == "win32":
        import msvcrt
        import time

        time.sleep(quiet_seconds)
        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import select
        import termios

        with contextlib.suppress(termios.error):  # the terminal has closed
            while select.select([sys.stdin], [], [], quiet_seconds)[0]:
                termios.tcflush(sys.stdin, termios.TCIFLUSH)
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # a line that was only begun


def show_json(value: Any) -> None:
    """ASCII only, which no terminal takes as a command."""
    print(json.dumps(json.loads(dumps(value)), indent=2 if sys.stdout.isatty() else None), flush=True)


def table(columns: Sequence[str], rows: Sequence[Sequence[object]], *, empty: str = "") -> None:
    """With no rows, it says `empty` instead, if that is given."""
    if empty and not rows:
        say(empty)
        return
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid, is_piped = Table(box=None, pad_edge=False), not sys.stdout.isatty()
    longest = max(len(cell_text(row[0])) for row in [columns, *rows])
    name_width = longest if is_piped else min(longest, MAX_NAME)  # a folded name cannot be found with grep
    for index, column in enumerate(columns):
        grid.add_column(column, overflow="fold", width=None if index else name_width)
    for row in rows:
        grid.add_row(*(Text(visible(cell_text(cell), keep="\n")) for cell in row))
    Console(width=name_width + 180 if is_piped else None).print(grid)


def cell_text(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else dumps(value) if isinstance(value, dict | list) else str(value)


def show_error(error: SutlerError) -> None:
    note(reworded(error.message))
    for item in error.details.get("missing") or ():
        choices = f"One of: {', '.join(item.choices)}." if item.choices else ""
        note(f"  {item.name} ({'secret' if item.secret else item.kind}) {item.description} {choices}".rstrip())
    for repair in error.details.get("repairs") or ():
        note(f"Tried: {repair}")
    for key in ("stdout", "stderr"):
        if text := error.details.get(key):
            note(f"The end of its {key}:\n" + "\n".join(f"  {line}" for line in str(text).splitlines()[-20:]))
    if (schema := error.details.get("expected")) is not None:
        from sutler.broker.signatures import Signature

        note(f"It takes: {Signature(schema, with_optional=True).line() or 'no arguments'}")
    if not show_blocked(error.details | {"next": error.next}) and (step := _next_step(error)):
        note(step)


def show_blocked(given: Json) -> bool:
    """Says what the sandbox kept a source from, and what would allow it. False if nothing was blocked."""
    if not given.get("blocked"):
        return False
    note(f"The sandbox blocked this: {plain.reach(given['blocked'])}.")
    step = f"To allow that: {plain.add_command(given['add'])}" if "add" in given else reworded(given.get("next", ""))
    note(step.removeprefix(wording.BLOCKED).strip())
    return True


def _next_step(error: SutlerError) -> str:
    """A setting that is missing is given with an option."""
    if not isinstance(error, NeedsInput) or not (names := [item.name for item in error.missing if not item.secret]):
        return reworded(error.next)
    options = ["-- ARGUMENTS" if name == "args" else f"--set {shlex.quote(name)}=VALUE" for name in names]
    then = " It then asks for the secrets." * (len(names) < len(error.missing) and not error.details.get("any_one"))
    return f"Add it again with {(' or ' if error.details.get('any_one') else ' ').join(options)}.{then}"


def size(count: int) -> str:
    """Of bytes on disk."""
    if count >= 1e9:
        return f"{count / 1e9:.1f} GB"
    return f"{count / 1e6:.0f} MB" if count >= 1e6 else f"{count // 1000} kB"
