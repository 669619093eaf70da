"""`--help`, as it reads in a terminal of 80 columns."""

import re

import typer
from typer.testing import CliRunner

from sutler.cli.main import build

ROOT = typer.main.get_command(build())


def test_help_lists_every_command_on_one_line_and_the_everyday_ones_first(sutler):
    sutler.env["COLUMNS"] = "80"
    shown = sutler.on_terminal("--help").stdout.replace("\r", "")
    commands = shown[shown.index("Every day:") : shown.index("Options:")]
    rows = [line.split(maxsplit=1) for line in commands.splitlines() if line.startswith(" ")]
    assert sorted(name for name, _ in rows) == sorted(ROOT.commands)
    assert {"status", "approve", "console", "list"} < {name for name, _ in rows[:6]}
    assert all(re.search(r"[^.]\.$", summary) for _, summary in rows)


def test_no_help_has_a_line_that_is_cut_off_or_too_long():
    for name, command in ROOT.commands.items():
        cli = build(name)
        for words in [[name], *([name, sub] for sub in getattr(command, "commands", ()))]:
            shown = CliRunner().invoke(cli, [*words, "--help"], prog_name="sutler", env={"COLUMNS": "80"}).output
            assert shown.startswith("Usage:") and max(map(len, shown.splitlines())) <= 80, words
            assert not re.search(r"<(str|int|list|path)", shown), shown
            assert not re.search(r"[a-z,:;]\.\.\.$", shown.partition("\n\n")[2], re.MULTILINE), shown
