"""What all commands share: building the app, asking the owner at the terminal, and the exit code."""

import asyncio
import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import typer

from sutler.cli.output import answer_to, note, show_error, show_json, warn
from sutler.core.context import Consent, Context, Door, answers_to, word_for
from sutler.core.data import Json
from sutler.core.errors import Code, NeedsApproval, NeedsInput, SutlerError
from sutler.tasks import run_loop

if TYPE_CHECKING:
    from sutler.app import App
    from sutler.guard.rules import Rule

T = TypeVar("T")
FAILED, NEEDS_OWNER, INTERRUPTED = 1, 3, 130
PROGRESS_SECONDS = 0.5


class Run:
    """What a command works with: the app, and the owner's context in this folder. `opened` makes it."""

    def __init__(self, app: "App", as_json: bool) -> None:
        from sutler.config.home import project_at

        self.app, self.broker, self.runtime = app, app.broker, app.runtime
        self.context = Context(
            host=f"cli:{os.getpid()}",
            project=project_at(Path.cwd(), app.runtime.home),
            door=Door.CLI,
            is_command=True,
            namespace=app.tokens.tenants.managing(),
            progress=None if as_json else _Progress(),
            confirm=_Confirm(app) if on_terminal() and not as_json else None,
        )
        self.answered: tuple[Json, Callable[[Json], None]] | None = None

    def answer(self, given: Json, present: Callable[[Json], None]) -> None:
        """Once the app has closed, this is printed: by `present`, or as JSON. Any status but "ok" fails the command."""
        self.answered = self.runtime.secrets.redact({"status": "ok"} | given), present


@contextlib.asynccontextmanager
async def opened(as_json: bool = False) -> AsyncIterator[Run]:
    """Builds the app, and closes it afterwards. Errors are redacted and `reported`."""
    from sutler.app import App
    from sutler.sandbox.quarantine import Quarantine

    with reported(as_json):
        app = App()
        try:
            warn(*app.runtime.settings.problems)
            if on_terminal():
                warn(*Quarantine(app.runtime.home).take_warnings())
            run = Run(app, as_json)
            try:
                yield run
            finally:
                if isinstance(run.context.confirm, _Confirm):
                    run.context.confirm.tell_rules()
        except SutlerError as error:
            redact = app.runtime.secrets.redact
            error.message, error.next, error.details = redact([error.message, error.next, error.details])
            raise
        finally:
            await app.close()
    if run.answered:
        given, present = run.answered
        (show_json if as_json else present)(given)
        if given["status"] != "ok":
            raise typer.Exit(FAILED)


@contextlib.contextmanager
def reported(as_json: bool) -> Iterator[None]:
    """A SutlerError is printed, as the tool's own object with `as_json`, and ends the command."""
    try:
        yield
    except SutlerError as error:
        (show_json(error.answer()) if as_json else show_error(error))
        secret = isinstance(error, NeedsInput) and any(missing.secret for missing in error.missing)
        needs_owner = secret or isinstance(error, NeedsApproval) or error.code == Code.NEEDS_OWNER
        raise typer.Exit(NEEDS_OWNER if needs_owner else FAILED) from None


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    try:
        return run_loop(work)
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None


def on_terminal() -> bool:
    return sys.stdin.isatty() and (sys.stdout.isatty() or sys.stderr.isatty())


def require_terminal(command: str, because: str = "widens what an agent may do") -> None:
    """Stops a well-meaning agent, whose shell has no terminal. It is no defence against one that fakes it."""
    if not on_terminal():
        note(f"`sutler {command}` {because}, so the owner must run it in a terminal.")
        note("If you are an agent, stop and ask the owner. Unattended set-ups use config.toml.")
        raise typer.Exit(NEEDS_OWNER)


def open_in_browser(url: str, *, outlive: bool = False) -> None:
    """Only where there is a screen: a text browser would take over the terminal. With `outlive`, exit waits for it."""
    desktop = sys.platform in ("darwin", "win32") and "SSH_CONNECTION" not in os.environ
    if desktop or any(os.environ.get(name) for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")):
        import webbrowser

        threading.Thread(target=webbrowser.open, args=(url,), daemon=not outlive).start()


def on_typed_line(take: Callable[[str], None]) -> None:
    """From now on, the event loop calls `take` with each line that is typed."""
    loop = asyncio.get_running_loop()

    def read_lines() -> None:
        """Past Python's buffer, whose lock a waiting thread would still hold at exit."""
        with contextlib.suppress(OSError, RuntimeError):
            while line := os.read(sys.stdin.fileno(), 1 << 16):
                loop.call_soon_threadsafe(take, line.decode(errors="replace"))

    threading.Thread(target=read_lines, daemon=True).start()


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Ctrl-C ends the wait. The event loop would only note it, and the command would go on with the next line typed."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


class _Confirm:
    """Asks in place, and remembers the rules from before its first question, to tell which the answers made."""

    def __init__(self, app: "App") -> None:
        self._app = app
        self._before: set[str] | None = None

    async def __call__(self, prompt: str) -> Consent | None:
        """Blocks the loop on purpose: nothing else in a command has to go on meanwhile."""
        is_first = self._before is None
        if is_first:
            self._before = {rule.id for rule in self._app.broker.guard.rules.all()}
        note(prompt)
        shown: list[Consent] = [*answers_to(prompt), "deny"]
        letters = "/".join(word_for(consent)[0] for consent in shown)
        with interruptible():
            typed = answer_to(f"Allow? [{letters}] ", after_answer=not is_first)
        taken: list[Consent] = [*shown, "always"]  # where it is not offered, it means yes
        return next((consent for consent in taken if typed in (word_for(consent), word_for(consent)[0])), None)

    def tell_rules(self) -> None:
        for rule in self._app.broker.guard.rules.all() if self._before is not None else ():
            if rule.id not in (self._before or ()) and rule.reference and not rule.host:
                note(rule_line(rule))


def rule_line(rule: "Rule") -> str:
    """What an answer has left standing, and how to end it."""
    from sutler.guard.prompts import extent, terms

    kind = "Grant" if rule.grant else "Rule"
    return f"{kind} {rule.id}: {terms(rule)}; {extent(rule)}. `sutler rule revoke {rule.id}` ends it."


class _Progress:
    def __init__(self) -> None:
        self._shown = ""
        self._when = 0.0

    def __call__(self, done: float, total: float | None, message: str | None) -> None:
        text = " ".join(filter(None, (message, f"{done / total:.0%}" if total else "")))
        new_stage = text.partition(" ")[0] != self._shown.partition(" ")[0] and bool(message)
        if text and text != self._shown and (new_stage or time.monotonic() - self._when > PROGRESS_SECONDS):
            self._shown, self._when = text, time.monotonic()
            note(f"… {text}")
