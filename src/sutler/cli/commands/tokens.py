"""Making, listing and revoking the tokens of the resident Sutler."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sutler.cli.output import AsJson, note, say, table
from sutler.cli.running import answer, require_terminal
from sutler.core.context import Context
from sutler.core.data import Json
from sutler.core.errors import SutlerError

if TYPE_CHECKING:
    from sutler.app import App
    from sutler.guard.tokens import Tokens

Name = Annotated[str, typer.Argument(help="What the token is called in lists and logs.")]


def register(cli: typer.Typer) -> None:
    group = typer.Typer(help="Create, list and revoke tokens for `serve --http`.", rich_markup_mode=None)
    group.command()(create)
    group.command("list")(list_tokens)
    group.command()(revoke)
    cli.add_typer(group, name="token")


def create(
    name: Name,
    project: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Its project; by default this one.")] = None,
    source: Annotated[list[str] | None, typer.Option(metavar="ALIAS", help="Limit it to these sources.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a token, and show it this once."""
    # A token for this folder can do what `sutler serve` here already can. One for another folder can do more.
    if project and project.resolve() != Path.cwd().resolve():
        require_terminal("token create --project")

    async def work(app: "App", context: Context) -> Json:
        from sutler.system.home import project_at

        folder = project_at(project, app.machine.home) if project else context.project
        if project and not (folder and folder.is_dir()):
            message = f"{project} cannot be a project: it is missing, the home folder, above it, or a system folder."
            raise SutlerError("bad_path", message, "Give a project's folder.")
        aliases = [alias.strip() for given in source for alias in given.split(",")] if source else None
        token = _tokens(app).create(name, folder, aliases)
        return {"status": "ok", "name": name, "token": token, "project": folder and str(folder), "sources": aliases}

    def present(made: Json) -> None:
        say(made["token"])
        note(f"Project: {made['project'] or 'none, so no files are free'}. The token is not shown again.")

    answer(work, as_json, present)


def list_tokens(as_json: AsJson = False) -> None:
    """List the tokens, without their values."""

    async def work(app: "App", context: Context) -> Json:
        listed = [
            {
                "name": token.name,
                "project": token.project and str(token.project),
                "sources": token.sources and sorted(token.sources),
                "created": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(token.created)),
            }
            for token in _tokens(app).all()
        ]
        return {"status": "ok", "tokens": listed}

    def present(listed: Json) -> None:
        rows = [
            (one["name"], one["project"], ", ".join(one["sources"] or ["all"]), one["created"])
            for one in listed["tokens"]
        ]
        if rows:
            table(("Name", "Project", "Sources", "Created"), rows)
        else:
            say("There is no token. `sutler token create NAME` makes one.")

    answer(work, as_json, present)


def revoke(name: Name, as_json: AsJson = False) -> None:
    """End a token. Its open connections close within a second."""

    async def work(app: "App", context: Context) -> Json:
        _tokens(app).revoke(name)
        return {"status": "ok", "name": name, "revoked": True}

    answer(work, as_json, lambda _: say(f"Revoked {name}."))


def _tokens(app: "App") -> "Tokens":
    from sutler.guard.tokens import Tokens

    return Tokens(app.machine)
