"""Reading files as people save them, and writing them so that a crash loses nothing."""

import codecs
import os
from pathlib import Path

from sutler.core.data import MAX_BYTES
from sutler.core.errors import SutlerError


def encoding_of(data: bytes) -> str:
    """The codec that a byte order mark names; UTF-8 without one."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"


def read_text(path: Path) -> str:
    """Raises SutlerError, with the code `no_file` when there is none."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise SutlerError("no_file", f"{path} does not exist.", "Check the path.") from None
    except OSError as error:
        raise SutlerError("bad_file", f"{path} cannot be read: {error.strerror}.", "Check the path.") from error
    if len(data) > MAX_BYTES:
        raise SutlerError("too_large", f"{path} is larger than {MAX_BYTES >> 20} MiB.", "Use a smaller file.")
    try:
        return data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        message = f"{path} is not UTF-8 text (byte {error.start})."
        raise SutlerError("bad_file", message, "Save it as UTF-8.") from error


def write_atomically(path: Path, data: bytes, mode: int = 0o600, *, durable: bool = True) -> None:
    """Readers see the old file or the new one, never a part. `durable` also holds through a power cut."""
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
