"""`fs.read` and `fs.write`. They run inside Sutler, so they keep the sandbox's rules themselves."""

import asyncio
import base64
import hashlib
from functools import partial
from pathlib import Path

from sutler.config.home import Home
from sutler.core.access import Access
from sutler.core.context import Context, Reach
from sutler.core.data import MAX_BYTES, Json
from sutler.core.errors import Code, SutlerError
from sutler.core.source import FileWrite, Intent
from sutler.core.tools import Group, PreparedCall, ToolGroup, bad_argument, object_schema, planned_tool
from sutler.files.caller_paths import CallerPaths, folder_of
from sutler.files.opening import replace_file
from sutler.files.text import as_text
from sutler.runtime import Runtime

READ = "Read a local file. Returns its text as `content`. The project and outboxes are free; other folders ask."
WRITE = "Write a local file, atomically, creating its folders. $OUTBOX/NAME is free; anywhere else asks the owner."
PATH = {"type": "string", "minLength": 1, "description": "Absolute, relative to the project, or $OUTBOX/NAME."}
ENCODING = {"type": "string", "description": 'Default UTF-8. Another such as "cp1252", or "base64" for binary data.'}


def group(runtime: Runtime) -> Group:
    reading = object_schema({"path": PATH}, {"encoding": ENCODING})
    writing = object_schema({"path": PATH, "content": {"type": "string"}}, {"encoding": ENCODING})
    tools = [
        planned_tool("read", READ, reading, partial(_plan_read, runtime.home), Reach(files=True), "read"),
        planned_tool("write", WRITE, writing, partial(_plan_write, runtime), Reach(files=True)),
    ]
    return ToolGroup("Read and write files on this machine.", tools, primitive=True)


def _plan_read(home: Home, arguments: Json, context: Context) -> PreparedCall:
    paths = CallerPaths(home, context)
    path = paths.to_read(arguments["path"])
    intent = Intent("read", str(path), Access(read=(str(path) if path == context.project else folder_of(path),)))
    return PreparedCall(intent, lambda _: asyncio.to_thread(_read, paths, path, arguments.get("encoding")))


def _read(paths: CallerPaths, path: Path, encoding: str | None) -> Json:
    with paths.open(path) as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        message = f"{path} is larger than {MAX_BYTES >> 20} MiB."
        raise SutlerError(Code.TOO_LARGE, message, "Take a part of it with `shell.run`.")
    try:
        content = base64.b64encode(data).decode() if encoding == "base64" else _text(data, encoding)
    except LookupError:
        raise _unknown(encoding) from None
    except ValueError as error:
        next = 'Repeat the call with its `encoding`, such as "cp1252", or with "base64" for binary data.'
        raise SutlerError(Code.NOT_TEXT, f"{path} is not {encoding or 'UTF-8'} text: {error}.", next) from None
    return {"status": "ok", "path": str(path), "bytes": len(data), "content": content}


def _text(data: bytes, encoding: str | None) -> str:
    text = data.decode(encoding) if encoding else as_text(data)
    if not encoding and "\0" in text:
        raise ValueError("it holds NUL bytes")
    return text


def _plan_write(runtime: Runtime, arguments: Json, context: Context) -> PreparedCall:
    paths = CallerPaths(runtime.home, context)
    path, data = paths.to_write(arguments["path"]), _bytes(arguments["content"], arguments.get("encoding", "utf-8"))

    async def write(_: Context) -> Json:
        if path.is_relative_to(paths.outbox):
            paths.made_outbox()
        elif not in_outbox and path.is_file():
            await runtime.trash.keep_copy(path, "before fs.write replaced it")
        created = await asyncio.to_thread(replace_file, path, data)
        return {"status": "ok", "path": str(path), "bytes": len(data), "created": created}

    in_outbox = paths.in_outbox(path)
    reach = Reach(network=in_outbox and not path.is_relative_to(paths.outbox))  # a source may send what it finds there
    access, payload = Access(write=(folder_of(path),)), hashlib.sha256(bytes(path) + b"\0" + data).hexdigest()
    file = FileWrite(str(path), "" if arguments.get("encoding") == "base64" else "content")
    intent = Intent("unmarked" if in_outbox else "write", str(path), access, payload=payload, reach=reach, file=file)
    return PreparedCall(intent, write)


def _bytes(content: str, encoding: str) -> bytes:
    try:
        if encoding == "base64":
            return base64.b64decode("".join(content.split()), validate=True)
        return content.encode(encoding)
    except LookupError:
        raise _unknown(encoding) from None
    except ValueError as error:
        raise bad_argument(f"`content` does not fit the encoding {encoding}: {error}.") from None


def _unknown(encoding: str | None) -> SutlerError:
    return bad_argument(f"{str(encoding)[:40]!r} is not a text encoding.", 'Use one such as "utf-8", or "base64".')
