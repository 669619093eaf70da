"""Printing a tool's result. At a terminal, what Sutler itself has added to it is put into plain words."""

import shlex
import sys

from sutler.cli import plain
from sutler.cli.output import note, reworded, say, show_blocked, show_json
from sutler.core.data import Json, decode, dumps
from sutler.core.results import blocks, text_of


def show_result(result: Json) -> None:
    from sutler.broker.results.bounding import NoteBlock

    for block in blocks(result):
        text = text_of({"content": [block]})
        label = block.get("mimeType") or block.get("uri") or block.get("type")
        if isinstance(block, NoteBlock) and sys.stdout.isatty():
            _show_note(decode(text))
        else:
            say(text if text or block.get("type") == "text" else f"[{label}]")
    if not blocks(result) and "structuredContent" in result:
        show_json(result["structuredContent"])


def _show_note(given: Json) -> None:
    if "preview" in given:
        say(given["preview"])
        more = _invoke("results.read", handle=given["handle"], offset=len(given["preview"]))
        note(f"It is cut here, and has {given['total_chars']:,} characters in all. To read on: {more}")
        return
    for file in given.get("files", ()):
        note(f"{file.get('change', 'left').capitalize()} {file['path']}. {reworded(file.get('why', ''))}".strip())
        _offer_saving(file)
    _offer_saving(given)
    for taken in (given[key] for key in ("quarantined", "protected") if key in given):
        note(f"{', '.join(taken['paths'])}: {reworded(taken['why'])}")
    told = {"files", "files_next", "handle", "quarantined", "protected", "blocked", "add", "next", "large"}
    for line in plain.fields({key: value for key, value in given.items() if key not in told}):
        note(line)
    if not show_blocked(given) and "next" in given and "handle" not in given:
        note(reworded(given["next"]))


def _offer_saving(given: Json) -> None:
    if "handle" in given:
        note(f"To save it in the project: {_invoke('results.save', handle=given['handle'], path='NAME')}")


def _invoke(name: str, **arguments: object) -> str:
    return shlex.join(["sutler", "invoke", name, dumps(arguments)])
