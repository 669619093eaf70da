"""The content of an upload: inline, or a file from the source's outbox or granted folders, and from nowhere else."""

import base64
import mimetypes
import os
import stat
from pathlib import Path
from typing import Any

import msgspec

from sutler.connectors.openapi.headers import bad_argument
from sutler.core.data import MAX_BYTES, Json
from sutler.core.errors import SutlerError
from sutler.system.sandbox.paths import is_hidden

ORIGINS = {"file", "base64", "text"}
BINARY = "application/octet-stream"


class Upload(msgspec.Struct, frozen=True):
    content: bytes
    filename: str
    media: str  # as given, or as its name suggests; may be empty


def is_upload(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and len(value.keys() & ORIGINS) == 1
        and value.keys() <= {*ORIGINS, "filename", "content_type"}
        and all(isinstance(item, str) for item in value.values())
    )


class Uploads:
    """For one request. A relative path is looked for in the outbox, then in the project."""

    def __init__(self, outbox: Path, folders: tuple[str, ...], project: Path | None, state: Path) -> None:
        self.files: list[tuple[Path, bytes]] = []  # all that was read
        self._outbox = outbox
        self._folders = (outbox.resolve(), *map(Path, folders))
        self._project = project
        self._state = state

    def take(self, value: Json | str, name: str) -> Upload:
        if isinstance(value, str):
            value = {"text": value}
        if not is_upload(value):
            raise bad_argument(f"The upload {name} needs exactly one of `file`, `base64` and `text`.")
        if "file" in value:
            content, name = self._read(value["file"]), Path(value["file"]).name
        elif "text" in value:
            content = value["text"].encode(errors="replace")
        else:
            try:
                content = base64.b64decode("".join(value["base64"].split()), validate=True)
            except ValueError:
                raise bad_argument(f"The `base64` of {name} is not valid base64.") from None
        name = value.get("filename") or name
        guessed, compression = mimetypes.guess_type(name)
        return Upload(content, name, value.get("content_type") or (not compression and guessed) or "")

    def _read(self, given: str) -> bytes:
        try:
            path = self._outbox / os.path.expanduser(given)
            if self._project and not path.exists():
                path = self._project / os.path.expanduser(given)
            path = path.resolve()
            self._check(path)
            with open(
                path, "rb", opener=lambda name, flags: os.open(name, flags | getattr(os, "O_NONBLOCK", 0))
            ) as file:
                opened = os.fstat(file.fileno())
                # A link swapped in after the check would have opened another file.
                if (
                    not stat.S_ISREG(opened.st_mode)
                    or path.resolve() != path
                    or not os.path.samestat(opened, path.lstat())
                ):
                    raise bad_argument(f"{path} is not a plain file.")
                content = file.read(MAX_BYTES + 1)
        except (OSError, ValueError, RuntimeError) as error:
            raise SutlerError("no_file", f"{given} cannot be read: {error}.", "Check the path.") from error
        self.files.append((path, content))
        if sum(len(content) for _, content in self.files) > MAX_BYTES:
            raise SutlerError("too_large", f"One request can upload {MAX_BYTES >> 20} MiB.", "Send less at once.")
        return content

    def _check(self, path: Path) -> None:
        if is_hidden(path) or path.is_relative_to(self._state):
            raise SutlerError("hidden_file", f"{path} may hold credentials, so it is not sent.", "Send another file.")
        if not any(path.is_relative_to(folder) for folder in self._folders):
            next = (
                f"Copy it to {self._outbox}, give it inline, or add the source again with its folder in `access.read`."
            )
            raise SutlerError("not_granted", f"{path} is in no folder that this source may read.", next)
