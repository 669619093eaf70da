"""What the owner reads names commands and plain things, while the agent keeps its own wording."""

import ast
import functools
import json
import re
import shlex

from sutler.cli.output import show_error
from sutler.core import wording
from sutler.core.errors import SutlerError
from tests.support.programs import ROOT
from tests.support.scratch import fixture_command

SOURCE = ROOT / "src" / "sutler"
TOOLS = r"\bcapability_(?:add|consider|describe|invoke|list|remove|search|verify|write)\b"
FIELDS = r"`(?:settings[.\w]*|blocked|add|missing|nearest|expected|lacks|stderr|writes_made)`|(?:in|or|Give) `access"
TURNS_TO_THE_OWNER = r"(?i)\b(?:ask|tell|have) the owner\b|\bthe owner (?:must|can)\b|\byour summary\b"
WORDS = f"capability_|[Tt]he owner|your summary|{FIELDS}|`handle`|`examples`|`access"  # that make a text worth checking
# Only an agent reads these, or they are no sentences of ours.
FOR_AGENTS = ("server/", "cli/hint.py", "skills/saving.py", "sandbox/inside/", "guard/checks/", "core/wording.py")
AS_THEY_ARE = (
    "If you are an agent, stop",
    "so the owner must run it in a terminal",  # said only where there is none
    "nly the owner can",
    "Returns `exit_code`",  # describes a result
    "Ask the owner to replace a file.",  # describes an argument
    "The agent needs a login or a credential",  # a tool's result
    "in `access.network`, which is not a host",  # a key in the owner's own file
)


@functools.cache
def sentences():
    """Each string in the source that has a space and is no docstring, with X for what is filled in."""
    found = []
    for path in SOURCE.rglob("*.py"):
        if (name := path.relative_to(SOURCE).as_posix()).startswith(FOR_AGENTS):
            continue
        nodes = [ast.parse(code)] if re.search(WORDS, code := path.read_text()) else []
        for node in nodes:
            if isinstance(node, ast.JoinedStr):
                found.append((name, "".join(filled(part) for part in node.values)))
                nodes += (part for part in node.values if isinstance(part, ast.FormattedValue))
            elif isinstance(node, ast.Constant):
                found.append((name, str(node.value)))
            elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
                nodes += ast.iter_child_nodes(node)
    return [(name, text) for name, text in found if " " in text and re.search(WORDS, text)]


def filled(part):
    if isinstance(part, ast.Constant):
        return part.value
    return "sutler.toml" if getattr(part.value, "id", "") == "MANIFEST" else "X"


def test_no_sentence_sends_the_owner_to_a_tool_a_field_or_the_owner():
    """If this fails, say it in words that suit both readers, or add the owner's words to core/wording.py."""
    checked = [(name, text) for name, text in sentences() if not any(part in text for part in AS_THEY_ARE)]
    assert sum(bool(re.search(TOOLS, text)) for _, text in checked) > 20
    shown = [(name, wording.for_owner(text)) for name, text in checked]
    assert [
        one for one in shown if re.search(f"{TOOLS}|{FIELDS}", one[1]) or re.search(TURNS_TO_THE_OWNER, one[1])
    ] == []


def test_each_reworded_step_is_still_in_the_source():
    texts = [text for _, text in sentences()]
    assert [step for step in wording.STEPS if not any(map(re.compile(step).search, texts))] == []


def test_each_option_that_the_console_rewords_is_still_in_the_source():
    code = "".join(path.read_text() for path in (SOURCE / "broker").rglob("*.py"))
    assert [option for option in wording.FIELDS if not re.search(option, code)] == []


def test_the_consoles_own_pages_name_no_tool():
    pages = list((SOURCE / "console").rglob("*.html"))
    assert pages and [page.name for page in pages if re.search(TOOLS, page.read_text())] == []


def test_each_reader_gets_a_step_that_they_can_take(sutler):
    assert "`capability_list`" in sutler.json("list", "nothing")["next"]
    assert "`sutler list` shows the sources." in sutler.on_terminal("list", "nothing").stdout

    in_a_shell = sutler.run("add", fixture_command(), "--write", ".")
    assert "Stop and ask the owner to run `sutler approve " in in_a_shell.stderr
    unanswered = sutler.on_terminal("add", fixture_command(), "--write", ".", typed=[("Allow?", "")])
    assert (unanswered.returncode, "owner" in unanswered.stdout) == (3, False)
    assert "Run `sutler approve " in unanswered.stdout


def test_a_schema_is_shown_as_arguments_and_only_json_shows_fields(sutler):
    described = sutler.on_terminal("describe", "fs.read").stdout
    assert re.search(r"path +text, required", described) and not re.search(r'input_schema|"type"', described)
    assert sutler.json("describe", "fs.read")["input_schema"]["required"] == ["path"]
    wrong = sutler.on_terminal("invoke", "fs.read", "{}").stdout
    assert "It takes: path" in wrong and "{" not in wrong


def test_a_notice_beside_a_result_is_plain_words_and_the_result_is_untouched(sutler):
    own = json.dumps({"next": "Ask the owner to call capability_list."})
    (sutler.project / "a.txt").write_text(own)
    assert (
        "Ask the owner to call capability_list." in sutler.on_terminal("invoke", "fs.read", '{"path": "a.txt"}').stdout
    )
    (sutler.project / "b.txt").write_text("word " * 40_000)
    long = sutler.on_terminal("invoke", "fs.read", '{"path": "b.txt"}').stdout
    assert "sutler invoke results.read" in long and "total_chars" not in long
    assert json.loads(sutler.run("invoke", "fs.read", '{"path": "b.txt"}').stdout)["truncated"]


def test_what_the_sandbox_blocked_comes_with_a_command_that_makes_the_same_add(capsys):
    settings = {"COLOUR": "dark red", "--fast": True, "args": ["-x", "a b"]}
    access = {"read": ["/data/my notes"], "network": True}
    add = {"identifier": "npm:notes", "alias": "notes", "settings": settings, "access": access}
    show_error(SutlerError("start_failed", "It stopped.", "", blocked={"read": access["read"]}, add=add))
    _, blocked, step = capsys.readouterr().err.splitlines()
    assert blocked == "The sandbox blocked this: read /data/my notes."
    assert shlex.split(step.removeprefix("To allow that: ")) == [
        *("sutler", "add", "npm:notes", "--alias", "notes", "--set", "COLOUR=dark red"),
        *("--settings", '{"--fast":true}'),
        *("--read", "/data/my notes", "--network", "all", "--", "-x", "a b"),
    ]
