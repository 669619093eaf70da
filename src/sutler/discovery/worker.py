"""The two processes that hold the model, so that Sutler stays small and their memory goes when they do.

    search CACHE MODEL              answers each question on stdin with a line on stdout
    embed CACHE MODEL LOCK MANNER   fetches the model and embeds the backlog, with progress on stdout

Each ends as soon as its stdin closes, so neither outlives Sutler.
"""

import contextlib
import os
import signal
import sqlite3
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from sutler.core.errors import SutlerError
from sutler.discovery.index import Index
from sutler.discovery.mirror import Mirror
from sutler.discovery.model import Model
from sutler.discovery.questions import Answer, Question, Step
from sutler.system.locks import try_lock

Say = Callable[[object], None]

FOREGROUND_THREADS = 4
LOCK_POLL_SECONDS = 1.0


def search(folder: Path, model: Model, say: Say) -> None:
    index = Index(folder, model.load)
    for line in sys.stdin.buffer:
        try:
            say(index.answer(msgspec.json.decode(line, type=Question)))
        except (SutlerError, sqlite3.Error) as error:
            say(Answer(failure=str(error)))
    index.close()


def embed(folder: Path, model: Model, lock: Path, foreground: bool, say: Say) -> None:
    """In the background it leaves the work to a process that has the lock; in the foreground it shows that one's."""
    from sutler.discovery.embedding import backlog, embed_backlog
    from sutler.discovery.vectors import Vectors

    mirror, vectors, most = Mirror(folder), None, 0
    while True:
        with try_lock(lock) as held:
            if held:
                if model.awaited:
                    model.fetch()
                say(Step())
                if not foreground:
                    _yield_processor()
                threads = min(FOREGROUND_THREADS, os.cpu_count() or 1) if foreground else 1
                vectors = vectors or Vectors(folder, model.load())
                return embed_backlog(mirror, vectors, threads, lambda done, total: say(Step(done, total)))
        if not foreground:
            return None
        if not model.awaited:
            vectors = vectors or Vectors(folder, model.load())
            left = sum(map(len, backlog(mirror, vectors)))
            most = max(most, left)
            say(Step(most - left, most))
        time.sleep(LOCK_POLL_SECONDS)


def _yield_processor() -> None:
    if sys.platform == "win32":
        import ctypes

        kernel, idle_priority = ctypes.windll.kernel32, 0x40
        kernel.SetPriorityClass(ctypes.c_void_p(kernel.GetCurrentProcess()), idle_priority)
    else:
        with contextlib.suppress(OSError):
            os.nice(19)


def _end_with_stdin() -> None:
    while os.read(0, 4096):
        pass
    os._exit(0)


def main(job: str, folder: str, choice: str, lock: str = "", manner: str = "") -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is Sutler's to handle
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints stays out of the answers

    def say(message: object) -> None:
        try:
            channel.write(msgspec.json.encode(message) + b"\n")
            channel.flush()
        except OSError:
            os._exit(0)

    model = Model(choice, Path(folder))
    if job == "search":
        search(Path(folder), model, say)
        return
    threading.Thread(target=_end_with_stdin, daemon=True).start()
    try:
        embed(Path(folder), model, Path(lock), manner == "foreground", say)
    except SutlerError as error:
        say(Step(failure=f"{error.message} {error.next}"))


if __name__ == "__main__":
    main(*sys.argv[1:])
