"""A streamed reply as progress: the messages, joined, are its text, and a host gets only a few a second."""

import string
import time

from sutler.core.context import Context

REPORT_SECONDS = 0.1
LONGEST_WORD = 1024
_WORD = string.ascii_letters + string.digits + string.punctuation


class TextProgress:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._waiting = ""
        self._characters = 0
        self._reported = float("-inf")

    def add(self, piece: str) -> None:
        self._waiting += piece
        if time.monotonic() - self._reported >= REPORT_SECONDS:
            # Each message is redacted alone, so a word that may be the first half of a secret waits for its end.
            whole_words = len(self._waiting.rstrip(_WORD))
            self._report(max(whole_words, len(self._waiting) - LONGEST_WORD))

    def finish(self) -> None:
        if self._waiting:
            self._report(len(self._waiting))

    def _report(self, length: int) -> None:
        text, self._waiting = self._waiting[:length], self._waiting[length:]
        self._characters += length
        self._reported = time.monotonic()
        self._context.report(self._characters, None, text or None)
