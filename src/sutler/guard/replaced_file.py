"""How a call would change a file, for the owner's eyes only. The file is read when it is shown, and never stored."""

import os
from pathlib import Path

from sutler.core.errors import SutlerError
from sutler.core.source import FileWrite
from sutler.core.text import words
from sutler.files.opening import within
from sutler.files.policy import PathPolicy, expanded
from sutler.files.text import as_text
from sutler.guard.blocks import Block, shown
from sutler.guard.differences import difference
from sutler.guard.requests import Action, ApprovalRequest
from sutler.runtime import Runtime

MAX_COMPARED = 500_000  # bytes
PATH_NAMES = ("path", "file_path", "filePath", "filepath", "file", "filename")
CONTENT_NAMES = ("content", "contents", "text", "file_text")
WRITING = {"write", "overwrite", "create", "save"}


def replaced_file(request: ApprovalRequest, runtime: Runtime) -> Block | None:
    """None unless the call replaces a file that exists. A block without lines says why there is nothing to compare."""
    action = request.action
    if not (write := action.file or _likely_write(action, request.project)) or not os.path.isfile(write.path):
        return None
    title = shown(f"Changes to {os.path.basename(write.path)}{'' if action.file else ', if this call replaces it'}")
    new = action.arguments.get(write.argument) if write.argument else write.text
    old = _text_of(Path(write.path), request.project, runtime)
    if old is None or not isinstance(new, str) or len(new) > MAX_COMPARED:
        note = "It replaces this file. They are not compared, since one is hidden, too large or not text."
        return Block(title, (), note) if action.file else None
    if not runtime.secrets.conceal_stored():
        return Block(title, (), "To see them, unlock the OS keyring and look again: the file may hold a stored key.")
    lines = difference(*(runtime.secrets.redact(text).split("\n") for text in (old, new)))
    added, removed = (sum(line.sign == sign for line in lines) for sign in "+-")
    return Block(title, lines, f"Lines: {added:,} added, {removed:,} removed." if lines else "Its text stays the same.")


def _text_of(path: Path, project: str, runtime: Runtime) -> str | None:
    policy = PathPolicy([project], runtime.home.root)
    try:
        data = policy.read_bytes(policy.to_read(path), MAX_COMPARED)
        text = as_text(data)
    except (SutlerError, OSError, UnicodeDecodeError):
        return None
    return text if len(data) <= MAX_COMPARED and "\0" not in text else None


def _likely_write(action: Action, project: str) -> FileWrite | None:
    """A server does not say what it replaces. This is for one like `write_file(path, content)`, in its own folders."""
    given = action.arguments
    path, content = ([name for name in names if name in given] for names in (PATH_NAMES, CONTENT_NAMES))
    if not (action.sandbox and len(given) == 2 and path and content and WRITING & {*words(action.capability)}):
        return None
    if not isinstance(named := given[path[0]], str) or not named.isprintable():
        return None
    if not (full := Path(project) / expanded(named)).is_absolute():
        return None
    may_write = not action.access.sandbox or any(within(os.path.realpath(full), one) for one in action.access.write)
    return FileWrite(str(full), content[0]) if may_write else None
