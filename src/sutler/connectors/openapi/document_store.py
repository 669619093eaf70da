"""Loaded documents, kept so that a source starts with no download. Each add writes its own file."""

import contextlib
import os
from pathlib import Path

from sutler.config.home import Home
from sutler.connectors.openapi.document import Document
from sutler.core.data import decode, digest, encode, file_digest
from sutler.core.errors import Code, SutlerError
from sutler.files.text import disk_errors, write_atomically
from sutler.files.trees import delete_older

DRAFT_SECONDS = 3600  # after which a file belongs to an add that never finished


class DocumentStore:
    """The OpenAPI documents that are saved in the state folder."""

    def __init__(self, home: Home) -> None:
        self._folder = home.packages / "openapi"

    def put(self, document: Document) -> str:
        """Returns its name. It is a draft until `keep`."""
        name = os.urandom(8).hex()
        with disk_errors(f"The document cannot be stored in {self._folder}"):
            self._folder.mkdir(parents=True, exist_ok=True)
            delete_older(self._folder, "*.draft", DRAFT_SECONDS)
            write_atomically(self._draft(name), encode(document.root))
        return name

    def get(self, name: str) -> Document:
        for path in (self._kept(name), self._draft(name), self._kept(name)):  # another process may be renaming it
            with contextlib.suppress(OSError, ValueError):
                return Document(decode(path.read_bytes()))
        message = f"The stored document {self._kept(name)} is missing or damaged."
        raise SutlerError(Code.DAMAGED_STATE, message, "Add the source again.")

    def fingerprint(self, name: str) -> str:
        """Of a document that is kept; empty if it is gone."""
        with contextlib.suppress(OSError), open(self._kept(name), "rb") as file:
            return file_digest(file)
        return ""

    def keep(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._draft(name).replace(self._kept(name))

    def mark_in_use(self, origin: str, name: str) -> None:
        """Notes which copy of a document was verified last, under any alias."""
        with contextlib.suppress(OSError):
            write_atomically(self._marker(origin), name.encode())

    def in_use(self, origin: str) -> Document | None:
        """That copy, for as long as its source exists."""
        try:
            return self.get(self._marker(origin).read_text())
        except (OSError, SutlerError):
            return None

    def discard(self, name: str) -> None:
        self._draft(name).unlink(missing_ok=True)
        self._kept(name).unlink(missing_ok=True)
        for marker in self._folder.glob("*.origin"):
            with contextlib.suppress(OSError):
                if marker.read_text() == name:
                    marker.unlink()

    def _marker(self, origin: str) -> Path:
        return self._folder / f"{digest(origin)[:32]}.origin"

    def _draft(self, name: str) -> Path:
        return self._folder / f"{name}.draft"

    def _kept(self, name: str) -> Path:
        return self._folder / f"{name}.json"
