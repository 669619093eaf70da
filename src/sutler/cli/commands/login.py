"""`sutler login`: shows the owner what would get the login, and then takes them through it."""

import contextlib
import os
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sutler.cli.output import note, say
from sutler.cli.running import require_terminal, run
from sutler.core.context import Context
from sutler.core.errors import SutlerError, not_found
from sutler.core.source import SourceRecord

if TYPE_CHECKING:
    from sutler.app import App
    from sutler.connectors.remote.oauth.loopback import Loopback


def register(cli: typer.Typer) -> None:
    cli.command()(login)


def login(
    alias: Annotated[str, typer.Argument(help="A remote MCP server, or an add that waits for a login.")],
    browser: Annotated[bool, typer.Option(help="Open the login page here, if this machine has a screen.")] = True,
    scope: Annotated[str | None, typer.Option(help="Ask for these scopes, not those that the server names.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port of the redirect URI; 0 is any.")] = 0,
    client_id: Annotated[str, typer.Option(help="An application that you registered yourself.")] = "",
    client_secret: Annotated[bool, typer.Option("--client-secret", help="Ask for that application's secret.")] = False,
    client_key: Annotated[Path | None, typer.Option(help="That application's private key, as a PEM file.")] = None,
    client_credentials: Annotated[
        bool, typer.Option("--client-credentials", help="Log in as that application itself, with no browser.")
    ] = False,
    client_metadata_url: Annotated[str, typer.Option(help="A Client ID Metadata Document that you host.")] = "",
) -> None:
    """Log in to a remote MCP server with OAuth."""
    if (client_secret or client_key or client_credentials) and not client_id:
        raise typer.BadParameter("say which application with --client-id")
    require_terminal("login")

    async def work(app: "App", context: Context) -> None:
        from sutler.connectors.remote.oauth.clients import Choices
        from sutler.connectors.remote.oauth.flow import log_in, usual_port
        from sutler.connectors.remote.oauth.loopback import Loopback
        from sutler.system.files import read_text

        record, waiting = _source(app, alias, context)
        key = read_text(client_key) if client_key else ""
        always = _consent(app, record)
        choices = Choices(
            client_id=client_id,
            client_secret=typer.prompt("Client secret", hide_input=True, err=True).strip() if client_secret else "",
            private_key=key,
            client_metadata_url=client_metadata_url,
            as_client=client_credentials,
            scope=scope,
            port=port,
        )
        async with Loopback(port or await usual_port(app.machine, record)) as loopback:
            visit = _Visit(loopback, browser)
            given = await log_in(app.machine, record, loopback.redirect_uri, visit.show, visit.receive, choices)
        app.broker.guard.consent(record, always=always)
        app.broker.restart(record.identity)
        say(f"Logged in to {alias} at {given.issuer}{f' for {given.scope}' if given.scope else ''}.")
        if waiting:
            say("Now repeat the add, or let the agent repeat it.")

    run(work)


def _source(app: "App", alias: str, context: Context) -> tuple[SourceRecord, bool]:
    """The record, and whether it is still waiting to be added."""
    from sutler.connectors.remote.oauth.flow import check_has_login

    guard, catalog = app.broker.guard, app.broker.catalog
    catalog.refresh()
    waiting, stored = guard.waiting_add(alias), catalog.sources.get(alias)
    if (record := waiting or (stored and stored.record.within(context.project))) is None:
        known = [*catalog.sources, *(record.alias for record in guard.waiting.all())]
        raise not_found("source", alias, known, "Add it first with `sutler add URL`.")
    check_has_login(record)
    return record, waiting is not None


def _consent(app: "App", record: SourceRecord) -> bool:
    """Whether its writes are to be allowed too."""
    from sutler.guard.prompts import describe

    note(f"Log in for {record.alias}? An agent can then act there as you.")
    note(describe(app.broker.guard.consent_action(record), record.project))
    question = "Go on? [y = yes, a = yes, and always allow its calls in this project, n = no] "
    print(question, end="", file=sys.stderr, flush=True)
    if (answer := sys.stdin.readline().strip().lower()) not in ("y", "yes", "a", "always"):
        raise SutlerError("declined", "Nothing was changed.", "Run the command again to log in.")
    return answer.startswith("a")


class _Visit:
    """The redirect is taken from the listener or from the terminal, whichever has it first."""

    def __init__(self, loopback: "Loopback", browser: bool) -> None:
        self._loopback = loopback
        self._browser = browser and _has_screen()

    async def show(self, url: str) -> None:
        note(f"\nOpen this in a browser:\n\n  {url}\n")
        note("If the browser is on another machine, it ends on a page that cannot load. Paste that page's URL here:")
        if self._browser:
            import webbrowser

            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    async def receive(self, state: str) -> Mapping[str, str]:
        import asyncio

        loop = asyncio.get_running_loop()

        def read_lines() -> None:
            """Past Python's buffer, whose lock a waiting thread would still hold at exit."""
            with contextlib.suppress(OSError, RuntimeError):
                while line := os.read(sys.stdin.fileno(), 1 << 16):
                    loop.call_soon_threadsafe(self._pasted, line.decode(errors="replace"))

        reply = self._loopback.expect(state)
        threading.Thread(target=read_lines, daemon=True).start()
        return await reply

    def _pasted(self, line: str) -> None:
        if line.strip() and not self._loopback.offer(line):
            note(f"That is not the end of this login. Paste the whole URL, from {self._loopback.redirect_uri} on:")


def _has_screen() -> bool:
    """Without one, a text browser would take over the terminal."""
    if any(os.environ.get(name) for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")):
        return True
    return sys.platform in ("darwin", "win32") and "SSH_CONNECTION" not in os.environ
