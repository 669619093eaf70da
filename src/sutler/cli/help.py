"""The lists of commands in `--help`: in sections, the everyday ones first, and with no line cut off."""

import re
from typing import TYPE_CHECKING

from typer.core import TyperCommand, TyperGroup

if TYPE_CHECKING:
    from typer._click import Context, HelpFormatter

# Each summary fits one line of 80 columns. A command's own `--help` has its whole docstring.
SECTIONS = {
    "Every day": {
        "status": "Show what waits for you, what is broken and what ran lately.",
        "approve": "Go through what waits, and answer it.",
        "deny": "Refuse a request or a key.",
        "console": "Open the console in your browser.",
        "list": "List the sources, or one source's capabilities.",
        "log": "Show what has happened.",
    },
    "Find and use tools": {
        "search": "Search what is connected, the catalog and the registry.",
        "consider": "Get advice on which tool suits a task.",
        "add": "Install or connect a source.",
        "describe": "Show what a capability takes, or what a server would need.",
        "invoke": "Call a capability.",
        "write": "Save and test a tool of your own.",
    },
    "Look after sources": {
        "edit": "Change a source's access, settings, version or tools.",
        "verify": "Check that a source still works.",
        "update": "Move a source to its newest version.",
        "remove": "Move a source or a written tool to the trash.",
        "trash": "List, restore or delete what was removed.",
        "mount": "Put a source's tools in your hosts' own tool lists.",
        "unmount": "Take them out of those lists again.",
    },
    "Access and keys": {
        "approvals": "List all that waits for you.",
        "rule": "List, add and revoke grants and rules.",
        "secret": "Set, list and remove the keys of sources.",
        "login": "Log in to a remote server.",
    },
    "Set up": {
        "install": "Register Sutler with Claude Code, Codex, Cursor and others.",
        "import": "Take over the servers that your hosts already have.",
        "demo": "See Sutler do a small job with real servers.",
        "doctor": "Check this installation.",
        "up": "Set up what this project's sutler.toml asks for.",
        "export": "Write this project's set-up to sutler.toml.",
        "sync": "Refresh the copy of the registry and the search index.",
        "clean": "Free the space of caches and unused packages.",
        "uninstall": "Take Sutler out of your hosts.",
    },
    "Automate": {
        "trigger": "React to schedules, file changes and webhooks.",
        "skill": "List, show, delete and turn off skills.",
        "recipe": "List, show and delete learned recipes.",
    },
    "Serve": {
        "serve": "Run the MCP server. Your hosts do this for you.",
        "token": "Manage the tokens of `sutler serve --http`.",
        "node": "Let another machine read the text files in one folder.",
        "hint": "Print the planning reminder, for a host's prompt hook.",
    },
}
VALUES = {"int": "NUMBER", "float": "NUMBER", "path": "PATH"}


class Commands(TyperGroup):
    """`sutler` itself. Its help needs none of the commands to be built."""

    def format_options(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        width = max(len(name) for summaries in SECTIONS.values() for name in summaries)
        for title, summaries in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in summaries.items()])
        super().format_options(ctx, formatter)

    def format_commands(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        """They stand before the options."""


class Subcommands(TyperGroup):
    """A command such as `sutler rule`. It lists each subcommand with its whole first sentence."""

    def format_commands(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, one.get_short_help_str(limit=400)) for name, one in self.commands.items()])


class Verb(TyperCommand):
    """One command. Its help names no Python type, such as `<list[str]>`."""

    def format_options(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        for title, kind in (("Arguments", "argument"), ("Options", "option")):
            records = (param.get_help_record(ctx) for param in self.get_params(ctx) if param.param_type_name == kind)
            if rows := [(_in_words(name, kind), text) for name, text in filter(None, records)]:
                with formatter.section(title):
                    formatter.write_dl(rows)


def _in_words(name: str, kind: str) -> str:
    if not (typed := re.search(r" <(?:list\[)?(\w+).*>$", name)):
        return name
    return name[: typed.start()] + ("" if kind == "argument" else f" {VALUES.get(typed[1].lower(), 'TEXT')}")
