"""The folder that a node shares, and the one thing that can be done with it. Errors name nothing outside it."""

import os
from pathlib import Path, PurePath, PureWindowsPath

from sutler.core.errors import SutlerError
from sutler.node.opening import open_under
from sutler.system.files import encoding_of
from sutler.system.home import Home
from sutler.system.sandbox.paths import is_hidden

MAX_FILE_BYTES = 1 << 20
MAX_PATH_CHARS = 4096


class Root:
    def __init__(self, folder: str | None) -> None:
        if not folder or not folder.strip():
            raise SutlerError(
                "no_root", "The node has no folder to share.", "Pass --root DIR, or set SUTLER_NODE_ROOT."
            )
        self.path = Path(os.path.realpath(os.path.expanduser(folder)))
        self._state = Home.locate().root
        if not os.path.isdir(self.path):
            raise SutlerError("no_root", f"{self.path} is not a folder.", "Correct --root or SUTLER_NODE_ROOT.")
        if self._holds_credentials(self.path):
            raise SutlerError("no_root", f"{self.path} holds credentials, and is never shared.", "Choose another.")

    def read_text(self, relative_path: str) -> str:
        """The whole text, with its line ends as they are."""
        try:
            with open(open_under(self.path, _relative(relative_path), self._check), "rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)  # its size cannot be trusted: it may be growing
        except (FileNotFoundError, NotADirectoryError):
            raise SutlerError("no_file", "There is no such file.", "Check the path. The node lists nothing.") from None
        except OSError as error:
            raise SutlerError("bad_file", f"The file cannot be read: {error.strerror}.", "Check the path.") from None
        if len(data) > MAX_FILE_BYTES:
            message = f"The file is larger than {MAX_FILE_BYTES >> 20} MiB."
            raise SutlerError("too_large", message, "Ask the owner for the part that you need.")
        return _text(data)

    def _check(self, path: Path) -> None:
        if self._holds_credentials(path):
            message = "Files of that name usually hold credentials, and are not shared."
            raise SutlerError("hidden", message, "Ask the owner for what you need from it.")

    def _holds_credentials(self, path: Path) -> bool:
        return is_hidden(path) or path.is_relative_to(self._state)


def _relative(text: str) -> PurePath:
    """Windows' spellings of `..` and of an absolute path are refused everywhere: the caller cannot know the system."""
    as_windows = PureWindowsPath(text)
    if not text or len(text) > MAX_PATH_CHARS or any(char == "\0" or "\ud800" <= char <= "\udfff" for char in text):
        why = "is empty, too long or not text"
    elif as_windows.root or PurePath(text).anchor:
        why = "is absolute"
    elif ".." in as_windows.parts:
        why = "contains `..`"
    else:
        return PurePath(text)
    raise SutlerError("bad_path", f"The path {why}.", "Give a path inside the shared folder, such as notes/todo.txt.")


def _text(data: bytes) -> str:
    try:
        if "\0" not in (text := data.decode(encoding_of(data))):
            return text
    except UnicodeDecodeError:
        pass
    message = "The file is binary, or is neither UTF-8 nor UTF-16 with a byte order mark."
    raise SutlerError("not_text", message, "If it is text, ask the owner to save it as UTF-8.")
