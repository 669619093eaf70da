"""Opens a regular file under a root, and nothing else, even while links and folders are being swapped.

Checking a path and then opening it would leave a gap between the two. So on POSIX each name is opened relative to the
folder before it, and the system is never left to follow a link. On Windows the open handle is asked where it is.
"""

import os
import stat
import sys
from collections.abc import Callable
from pathlib import Path, PurePath

from sutler.core.errors import SutlerError

MAX_LINKS = 40

Check = Callable[[Path], None]  # is given the file's real path, and raises to refuse it


def leads_out() -> SutlerError:
    return SutlerError("outside_root", "The path leads out of the shared folder.", "Ask for a file inside it.")


def _require_regular(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise _not_a_file("a folder" if stat.S_ISDIR(status.st_mode) else "a device, a pipe or a socket")


def _not_a_file(kind: str) -> SutlerError:
    return SutlerError("not_a_file", f"The path names {kind}.", "Name a text file. The node lists nothing.")


if sys.platform == "win32":

    def open_under(root: Path, relative: PurePath, check: Check) -> int:
        """A descriptor for reading. `root` is resolved. Raises SutlerError or OSError."""
        if any(":" in name or PurePath(name).is_reserved() for name in relative.parts):
            raise _not_a_file("a device or a stream")
        path = (root / relative).resolve()
        if not path.is_relative_to(root):
            raise leads_out()
        _require_regular(path.stat())
        descriptor = os.open(path, os.O_RDONLY | os.O_BINARY)
        try:
            if not (opened := _path_of(descriptor)).is_relative_to(root):
                raise leads_out()
            check(opened)
            _require_regular(os.fstat(descriptor))
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor

    def _path_of(descriptor: int) -> Path:
        import ctypes
        import msvcrt

        name = ctypes.create_unicode_buffer(32768)
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor))
        if not ctypes.windll.kernel32.GetFinalPathNameByHandleW(handle, name, len(name), 0):
            raise ctypes.WinError()
        return Path(name.value.replace("\\\\?\\UNC\\", "\\\\", 1).removeprefix("\\\\?\\"))

else:
    _FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    _FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY  # a pipe swapped in must not block the open

    def open_under(root: Path, relative: PurePath, check: Check) -> int:
        """A descriptor for reading. `root` is resolved. Raises SutlerError or OSError."""
        for _ in range(MAX_LINKS):
            found = _walk(root, relative, check)
            if isinstance(found, int):
                return found
            relative = found
        raise SutlerError("link_loop", "The path passes through too many links.", "Name the file itself.")

    def _walk(root: Path, relative: PurePath, check: Check) -> int | PurePath:
        """The open file; or, at the first link, the path to walk in its stead."""
        names = relative.parts
        folder = os.open(root, _FOLDER)
        try:
            for index, name in enumerate(names):
                status = os.stat(name, dir_fd=folder, follow_symlinks=False)
                if stat.S_ISLNK(status.st_mode):
                    # Where the link points is only a proposal: it is walked from the root like any other path.
                    target = Path(os.path.realpath(root.joinpath(*names[:index], os.readlink(name, dir_fd=folder))))
                    if not target.is_relative_to(root) or ".." in target.parts:
                        raise leads_out()
                    return target.relative_to(root).joinpath(*names[index + 1 :])
                if index == len(names) - 1:
                    check(root / relative)
                    _require_regular(status)  # merely opening a device can have an effect
                    return _open_regular(name, folder)
                inner = os.open(name, _FOLDER, dir_fd=folder)
                os.close(folder)
                folder = inner
            raise _not_a_file("a folder")
        finally:
            os.close(folder)

    def _open_regular(name: str, folder: int) -> int:
        descriptor = os.open(name, _FILE, dir_fd=folder)
        try:
            _require_regular(os.fstat(descriptor))
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor
