"""`sutler login`: shows the owner what would get the login, and then takes them through it."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sutler.cli.output import note, say, says_yes
from sutler.cli.running import Run, interruptible, on_typed_line, open_in_browser, opened, require_terminal
from sutler.core.errors import Code, SutlerError, not_found
from sutler.core.source import SourceRecord

if TYPE_CHECKING:
    from sutler.connectors.mcp.oauth.flow import Choices
    from sutler.connectors.mcp.oauth.logins import Login

PASTE = "If the browser is on another machine, it ends on a page that cannot load. Paste that page's URL here:"
NO_REFRESH = (
    "The service gave no refresh token, so you must log in again when this one expires. "
    "Some give one with --param access_type=offline or --param prompt=consent."
)


async def login(
    alias: Annotated[str, typer.Argument(help="A remote MCP server, or an add that waits for a login.")],
    browser: Annotated[bool, typer.Option(help="Open the login page here, if this machine has a screen.")] = True,
    always: Annotated[bool, typer.Option("--always", help="Also allow the source's calls in its project.")] = False,
    connected: Annotated[
        bool, typer.Option("--connected", help="For the connected source, not an add that waits.")
    ] = False,
    scope: Annotated[str | None, typer.Option(help="Ask for these scopes, not those that the server names.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port of the redirect URI; 0 is any.")] = 0,
    redirect_uri: Annotated[
        str, typer.Option(help="As you registered it, such as http://localhost:8080/callback.")
    ] = "",
    param: Annotated[
        list[str] | None, typer.Option(help="NAME=VALUE for the login page's URL; NAME= leaves one out. Repeatable.")
    ] = None,
    trust_issuer: Annotated[
        bool, typer.Option("--trust-issuer", help="Go on although the provider's metadata breaks a rule.")
    ] = False,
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

    from sutler.broker.operations.secrets import take_consent
    from sutler.connectors.mcp.oauth.flow import Choices
    from sutler.connectors.mcp.oauth.loopback import default_redirect, with_port
    from sutler.discovery.catalog.starters import login_habits
    from sutler.files.text import read_text

    parameters = _parameters(param or [])
    redirect_uri = with_port(redirect_uri or default_redirect(), port) if redirect_uri or port else ""
    async with opened() as run:
        record, waiting = _source(run, alias, connected)
        key = read_text(client_key) if client_key else ""
        with interruptible():
            _ask_consent(run, record, always)
            secret = typer.prompt("Client secret", hide_input=True, err=True).strip() if client_secret else ""
        choices = Choices(
            client_id=client_id,
            client_secret=secret,
            private_key=key,
            client_metadata_url=client_metadata_url,
            as_client=client_credentials,
            scope=scope,
            redirect_uri=redirect_uri,
            parameters=parameters,
            trust_issuer=trust_issuer,
            habits=login_habits(record.destination),
        )
        given = await _log_in(run, record, choices, browser=browser)
        await take_consent(run.broker, record, always=always)
        say(f"Logged in to {alias} at {given.issuer}{f' for {given.scope}' if given.scope else ''}.")
        if given.renew_at and not given.renewable:
            note(NO_REFRESH)
        if waiting:
            say("Now repeat the add, or let the agent repeat it.")


def _parameters(pairs: list[str]) -> dict[str, str]:
    from sutler.connectors.mcp.oauth.flow import parameters_from

    try:
        return parameters_from(pairs)
    except SutlerError as error:
        raise typer.BadParameter(f"{error.message} {error.next}") from error


async def _log_in(run: Run, record: SourceRecord, choices: "Choices", *, browser: bool) -> "Login":
    """The OAuth flow, with this terminal showing the login page's URL and taking a pasted redirect."""
    from sutler.connectors.mcp.oauth.flow import log_in, usual_redirect
    from sutler.connectors.mcp.oauth.loopback import Loopback

    async def show(url: str) -> None:
        note(f"\nOpen this in a browser:\n\n  {url}\n")
        note(PASTE)
        if browser:
            open_in_browser(url)

    def pasted(line: str) -> None:
        if line.strip() and not loopback.offer(line):
            note(f"That is not the end of this login. Paste the whole URL, from {loopback.redirect_uri} on:")

    async def receive(state: str) -> Mapping[str, str]:
        """The redirect is taken from the listener or from the terminal, whichever has it first."""
        reply = loopback.expect(state)
        on_typed_line(pasted)
        return await reply

    async with Loopback(choices.redirect_uri or await usual_redirect(run.runtime, record)) as loopback:
        return await log_in(run.runtime, record, loopback.redirect_uri, show, receive, choices)


def _source(run: Run, alias: str, connected: bool) -> tuple[SourceRecord, bool]:
    """The record, and whether it is still waiting to be added."""
    from sutler.broker.aliases import stored_alias
    from sutler.connectors.mcp.oauth.flow import check_has_login

    alias = stored_alias(run.broker.catalog, run.broker.guard.waiting.all(), run.context, alias)
    guard, catalog = run.broker.guard, run.broker.catalog
    waiting, stored = None if connected else guard.waiting_add(alias), catalog.find(alias, run.context)
    if (record := waiting or (stored.record if stored else None)) is None:
        known = [*catalog.sources, *(record.alias for record in guard.waiting.all())]
        raise not_found("source or waiting add", alias, known, "Add it first with `sutler add URL`.")
    if stored and stored.record.identity != record.identity:
        note(f"Warning: an add waits under the alias {alias}, and it is not the source that is connected now.")
        note("To log in to the connected one, answer n and add --connected.\n")
    check_has_login(record)
    return record, waiting is not None


def _ask_consent(run: Run, record: SourceRecord, always: bool) -> None:
    from sutler.guard.prompts import describe

    action = run.broker.guard.consent_action(record)
    note(f"Through {record.alias}, an agent will act with your login:\n\n{describe(action, record.project)}\n")
    if action.writes_ask and not record.imported:
        note("Its writes will not ask in this project." if always else "Each write will ask, unless you add --always.")
    if not says_yes("Log in? [y/n] "):
        raise SutlerError(Code.CANCELLED, "Nothing was stored.", "Run the command again to log in.")
