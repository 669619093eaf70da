"""Where a secret's value is kept: the OS keyring, a file that only the owner can read, or behind a reference."""

import contextlib
import os
import sys
import threading
from pathlib import Path

from sutler.core.data import digest
from sutler.core.errors import Code, SutlerError
from sutler.files.text import read_text, write_atomically
from sutler.process.programs import search_path, split_command

REFERENCES = ("env:", "file:", "cmd:")
SPARE = "#spare"  # after a key: where its former value is while it is replaced
COMMAND_SECONDS = 60  # a password manager may wait for a fingerprint
KEYRING_SECONDS = 2.0  # after which it is taken to be locked, and to be asking the owner


class FileVault:
    """Keeps secrets in the state folder. Each has a file of its own, so that processes need no lock."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self, key: str) -> str | None:
        try:
            return self._path(key).read_bytes().decode(errors="surrogateescape")
        except FileNotFoundError:
            return None
        except OSError as error:
            raise _unavailable(f"{self.folder} cannot be read: {error.strerror}.", "check its permissions") from error

    def write(self, key: str, value: str) -> None:
        try:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            write_atomically(self._path(key), value.encode(errors="surrogateescape"))
        except OSError as error:
            raise _unavailable(f"{self.folder} cannot be written: {error.strerror}.", "check the disk") from error

    def delete(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self.folder / digest(key)[:40]


class KeyringVault:
    """Keeps secrets in the OS keyring, and translates the errors of whichever library is behind it."""

    def __init__(self, state: Path) -> None:
        self.service = f"sutler:{state}"
        self._writing = threading.Lock()

    @staticmethod
    def is_likely() -> bool:
        """Without a session bus, Linux has no keyring, and looking for one is slow."""
        return sys.platform != "linux" or any(
            map(os.environ.get, ("DBUS_SESSION_BUS_ADDRESS", "PYTHON_KEYRING_BACKEND"))
        )

    def read(self, key: str) -> str | None:
        import keyring

        _find_session_bus()
        try:
            found = (keyring.get_password(self.service, name) for name in (key, key + SPARE, key))
            return next(filter(None, found), None)  # the key again, since a writer may have just finished
        except Exception as error:
            raise _keyring_failure(error) from error

    def write(self, key: str, value: str) -> None:
        """The macOS keychain deletes a value before it adds the next, so a spare covers a failure between the two."""
        import keyring

        _find_session_bus()
        with self._writing:
            try:
                if former := keyring.get_password(self.service, key):
                    keyring.set_password(self.service, key + SPARE, former)
                keyring.set_password(self.service, key, value)
            except Exception as error:
                raise _keyring_failure(error) from error
            if self.read(key) != value:
                raise _keyring_failure("it did not keep the value")
            self._forget(key + SPARE)

    def delete(self, key: str) -> None:
        """A locked keyring does it once it is unlocked. The caller, who may hold the database's lock, goes on."""

        def forget() -> None:
            with self._writing:
                self._forget(key + SPARE)
                self._forget(key)

        is_busy = self._writing.locked()
        (deleting := threading.Thread(target=forget)).start()
        deleting.join(0 if is_busy else KEYRING_SECONDS)

    def _forget(self, key: str) -> None:
        import keyring

        _find_session_bus()
        with contextlib.suppress(Exception):  # Sutler forgets it either way
            keyring.delete_password(self.service, key)


def _find_session_bus() -> None:
    """Most hosts start Sutler with few variables, and it still needs the secrets that were stored from a terminal."""
    from sutler.process.desktop import session_bus

    if sys.platform == "linux" and not KeyringVault.is_likely() and (bus := session_bus()):
        os.environ["DBUS_SESSION_BUS_ADDRESS"] = bus


def follow(reference: str) -> str:
    """The value behind `env:NAME`, `file:PATH` or `cmd:COMMAND`, without the line end after it."""
    kind, _, target = reference.partition(":")
    target = target.strip()
    if kind == "env":
        value = os.environ.get(target, "")
    elif kind == "file":
        try:
            value = read_text(Path(os.path.expanduser(target)))
        except SutlerError as error:
            raise _unavailable(error.message, "correct the secret's reference") from error
    else:
        value = _output_of(target)
    if not value.strip():
        where = " in the environment that Sutler was started with" if kind == "env" else ""
        raise _unavailable(f"The secret behind {reference} is empty or not set{where}.", "set it")
    return value.strip()


def _output_of(command: str) -> str:
    """No shell is involved, and nothing that the command prints gets into an error."""
    from sutler.process.run import NotRun, run_program

    try:
        name, *arguments = map(os.path.expanduser, split_command(command))
        program = str(Path.home() / name) if os.path.dirname(name) else name
        done = run_program([program, *arguments], COMMAND_SECONDS, path=search_path())
    except NotRun as error:
        problem = str(error)
    except ValueError:
        problem = "cannot be run: it is not a command line"
    else:
        if done.returncode == 0:
            return done.stdout.decode(errors="replace")
        problem = f"ended with status {done.returncode}"
    raise _unavailable(f"The secret's command `{command}` {problem}.", "run it in a terminal and correct it")


def _keyring_failure(cause: object) -> SutlerError:
    remedy = 'unlock it, or set secret_store = "file" and store the secret again'
    return _unavailable(f"The OS keyring cannot be used: {str(cause).partition('. ')[0]}.", remedy)


def _unavailable(message: str, remedy: str) -> SutlerError:
    return SutlerError(Code.SECRET_UNAVAILABLE, message, f"The owner must {remedy}.")
