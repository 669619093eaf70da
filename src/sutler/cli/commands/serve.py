"""`sutler serve`."""

from pathlib import Path
from typing import Annotated

import typer


def register(cli: typer.Typer) -> None:
    cli.command()(serve)


def serve(
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Also serve an `mcpServers` file.")] = None,
) -> None:
    """Run the MCP server. `sutler` alone does the same."""
    from sutler.server.stdio import serve

    raise typer.Exit(serve(config))
