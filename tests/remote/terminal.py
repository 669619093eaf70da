"""A command on a terminal, where what is typed depends on what it printed."""

import contextlib
import os
import pty
import select

from tests.support.scratch import SUTLER


class Terminal:
    def __init__(self, scratch, *words):
        self._master, slave = pty.openpty()
        ends = {"stdin": slave, "stdout": slave, "stderr": slave, "start_new_session": True}
        self._process = scratch.popen([*SUTLER, *words], env=scratch.env, cwd=scratch.project, **ends)
        os.close(slave)
        self.screen = ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        os.close(self._master)

    def answer(self, prompt, line):
        """Types the line once the prompt is shown, and returns the screen."""
        while prompt not in self.screen:
            assert self._read(), self.screen
        os.write(self._master, line.encode() + b"\n")
        return self.screen

    def finish(self):
        while self._read():
            pass
        return self._process.wait(30)

    def _read(self):
        with contextlib.suppress(OSError):  # how a closed terminal ends
            if select.select([self._master], [], [], 90)[0] and (piece := os.read(self._master, 65536)):
                self.screen += piece.decode(errors="replace")
                return True
        return False
