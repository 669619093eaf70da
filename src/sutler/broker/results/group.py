"""The `results` group: `read` pages through a stored result, and `save` puts it or an outbox file in the project."""

import asyncio
import io
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import BinaryIO

from sutler.broker.delivery.project_files import Delivered, digest_of, refuse_secrets
from sutler.broker.results.bounding import json_forms, selected, selector, whole_text
from sutler.broker.results.handles import FILE, Handles
from sutler.broker.results.saved_formats import check_format, content_for, content_of_field
from sutler.config.home import Home
from sutler.core.context import Context, Reach
from sutler.core.data import Json, dumps, file_digest
from sutler.core.errors import Code, SutlerError
from sutler.core.large_json import parsed
from sutler.core.mcp import member
from sutler.core.source import FileWrite, Intent
from sutler.core.tools import LocalTool, PreparedCall, ToolGroup, bad_argument, object_schema, planned_tool
from sutler.files.caller_paths import CallerPaths
from sutler.files.documents import is_document, is_visible
from sutler.files.opening import create_file, open_file, replace_file
from sutler.files.policy import PathPolicy, real_path
from sutler.runtime import Runtime

PAGE_CHARS = 40_000
SAVE = "Save a result, such as an image, or a file from an outbox as a file in the project."
SAVE_SCHEMA = object_schema(
    {"path": {"type": "string", "minLength": 1, "description": "Of a new file, relative to the project."}},
    {
        "handle": {"type": "string"},
        "index": {"type": "integer", "minimum": 0, "description": "Which binary block, if it has several."},
        "field": {"type": "string", "description": "A JMESPath expression for a base64 or text field of the result."},
        "file": {"type": "string", "minLength": 1, "description": "A file in an outbox, in place of `handle`."},
        "replace": {
            "type": "boolean",
            "description": "Ask the owner to replace a file. The old one goes to the trash.",
        },
    },
)
SHOWN_BYTES = 2000
COMPARED_BYTES = 200_000

Opener = Callable[[], BinaryIO]


class Results(ToolGroup):
    """The built-in group `results`."""

    pages_itself = True

    def __init__(self, handles: Handles, runtime: Runtime) -> None:
        self._handles = handles
        self._page = runtime.settings.max_result_chars or PAGE_CHARS
        handle = {"handle": {"type": "string"}}
        paging = {
            "offset": {"type": "integer", "minimum": 0, "description": "In characters."},
            "limit": {"type": "integer", "minimum": 1},
            "select": {"type": "string", "description": "A JMESPath expression, applied before paging."},
        }
        read = "Read a result that was too large to show, a page at a time."
        super().__init__(
            "Results of earlier calls, by handle.",
            [
                LocalTool("read", read, object_schema(handle, paging), self._read, "read", self._reading),
                planned_tool("save", SAVE, SAVE_SCHEMA, partial(plan_save, runtime, handles), Reach(), "unmarked"),
            ],
        )

    def _reading(self, arguments: Json, context: Context) -> Intent:
        return Intent("read", reach=Reach(files=self._handles.may_hold_files(arguments["handle"])))

    async def _read(self, arguments: Json, context: Context) -> Json:
        result = self._handles.get(arguments["handle"], context)
        if "select" in arguments:
            result = selected(result, selector(arguments["select"]))
        text, start = whole_text(result), int(arguments.get("offset", 0))
        page = text[start : start + min(int(arguments.get("limit", self._page)), self._page)]
        while len(page) > 200 and len(dumps(page)) > self._page:  # escapes make it longer
            page = page[: len(page) * 3 // 4]
        more = {"next_offset": start + len(page)} if start + len(page) < len(text) else {}
        return {"status": "ok", "offset": start, "total_chars": len(text), **more, "text": page}


def plan_save(runtime: Runtime, handles: Handles, arguments: Json, context: Context) -> PreparedCall:
    """A new document, media or data file is free. For any other, the approval is bound to the content."""
    path = _destination(arguments["path"], runtime.home, context)
    if (replaces := os.path.lexists(path)) and not arguments.get("replace"):
        next = "Choose another name, or pass `replace: true`, which asks the owner."
        raise SutlerError(Code.EXISTS, f"{path} exists, so nothing was saved.", next)
    assert context.project
    (opened, maker), digest = _content(path, arguments, runtime.home, handles, context), None
    intent = Intent("unmarked", str(path))
    if replaces or not is_document(path.relative_to(context.project)):
        with opened() as file:
            digest, size = file_digest(file), file.seek(0, os.SEEK_END)
            file.seek(0)
            head = file.read(COMPARED_BYTES)
        start, text = head[:SHOWN_BYTES].decode(errors="replace"), head.decode(errors="replace")
        is_text = replaces and size == len(head) and "\0" not in text and "\ufffd" not in text
        detail = f"{'It replaces a file. ' * replaces}{size:,} bytes, digest {digest[:16]}:\n{start}"
        intent = Intent("write", str(path), detail=detail, file=FileWrite(str(path), text=text if is_text else None))

    async def save(_: Context) -> Json:
        with opened() as file:
            await asyncio.to_thread(refuse_secrets, file, runtime.secrets)
            file.seek(0)
            data: bytes | BinaryIO = file
            if digest:  # in memory, so that its source cannot change it between this check and the copy
                data = await asyncio.to_thread(file.read)
                if file_digest(io.BytesIO(data)) != digest:
                    raise _changed()
            if replaces:
                await runtime.trash.keep_copy(path, "before results.save replaced it")
            await asyncio.to_thread(replace_file if replaces else create_file, path, data)
        if maker and not digest and (saved := await asyncio.to_thread(digest_of, path)):
            await runtime.store.write_eventually(Delivered(runtime.store, maker).record, path, saved)
        return {"status": "ok", "path": str(path), "bytes": path.stat().st_size}

    return PreparedCall(intent, save)


def _destination(given: str, home: Home, context: Context) -> Path:
    if context.project is None:
        raise SutlerError(Code.NO_PROJECT, "There is no project to save into.", "Start the host in a project folder.")
    path = real_path(named := context.project / given)
    if not path.is_relative_to(context.project):
        raise SutlerError(Code.BAD_PATH, f"{path} is outside the project.", f"Give a path inside {context.project}.")
    if not is_visible(path.relative_to(context.project)):
        raise SutlerError(Code.BAD_PATH, f"{path} would be hidden.", "Give a path with no part that starts with a dot.")
    try:
        PathPolicy([context.project], home.root).to_write(named)
    except SutlerError as error:
        raise SutlerError(Code.BAD_PATH, error.message, "Choose another name.") from error
    if named.is_symlink():
        raise SutlerError(Code.EXISTS, f"{named} is a link, so nothing was saved.", "Choose another name.")
    return path


def _content(path: Path, arguments: Json, home: Home, handles: Handles, context: Context) -> tuple[Opener, str]:
    """Also the source whose outbox it is in, if any. That may go on editing it, as if it had delivered it."""
    if ("handle" in arguments) == ("file" in arguments):
        raise bad_argument("Give either `handle` or `file`.")
    result = handles.get(arguments["handle"], context) if "handle" in arguments else {}
    if not (given := arguments.get("file") or member(result, FILE).get("path")):
        if "field" in arguments:
            found = map(selector(arguments["field"]), json_forms(result))
            data = content_of_field(path, parsed(next((one for one in found if one is not None), None)))
        else:
            data = content_for(path, result, int(arguments.get("index", 0)))
        return lambda: io.BytesIO(data), ""
    paths = CallerPaths(home, context)
    if not paths.in_outbox(source := paths.to_read(str(given))):
        raise SutlerError(Code.NOT_ALLOWED, f"{source} is not in an outbox.", "Give a path from an answer's `files`.")
    with open_file(source) as file:
        if result and os.fstat(file.fileno()).st_ctime_ns != result[FILE].get("changed"):
            raise _changed()
        check_format(path, file.read(SHOWN_BYTES * 4), source)
    space = source.relative_to(paths.outbox.parent).parts[0]
    return lambda: open_file(source), "" if space == paths.outbox.name else space


def _changed() -> SutlerError:
    return SutlerError(Code.PATH_CHANGED, "Its source has changed that file since.", "Make the call again.")
