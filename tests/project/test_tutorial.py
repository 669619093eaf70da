"""The tutorial and the README work as printed: files are saved, commands run, and each line shown does appear."""

import re
import shlex
import subprocess
import zipfile

import pytest

from tests.support.programs import ROOT

BLOCKS = re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(encoding="utf-8"))
DOWNLOADS = "$ sutler add sutler.starter/"


def is_in(shown, printed):
    """Whether the lines shown were printed in that order. Spacing does not count, and `…` is any text."""
    rest = re.sub(r"\s", "", printed)
    for piece in re.split("[…\n]", shown):
        if wanted := re.sub(r"\s", "", piece):
            _, found, rest = rest.partition(wanted)
            if not found:
                return False
    return True


def run(sutler, command, shown):
    """What a command prints on a terminal, given the reader's answer where the tutorial shows a question."""
    program, *words = shlex.split(command)
    if program != "sutler":
        return subprocess.run(command, shell=True, cwd=sutler.project, capture_output=True, text=True).stdout
    answers = re.findall(r"(?m)^Allow\?.* (\w)$", shown)
    return sutler.on_terminal(*words, typed=[("Allow?", answer) for answer in answers]).stdout


def follow(sutler, blocks):
    for language, block in blocks:
        if language == "python":
            (sutler.project / block.split()[1]).write_text(block)  # the first line is "# NAME"
            continue
        for step in re.split(r"(?m)^\$ ", block.replace("\\\n", ""))[1:]:
            command, _, shown = step.partition("\n")
            printed = run(sutler, command, shown)
            assert is_in(shown, printed), f"$ {command}\n{printed}"


def test_output_that_differs_is_noticed():
    assert is_in("Added …: 2 tools\nSaved.", "Added notes:  2 tools\nmore\nSaved.\n")
    assert not is_in("Added …: 2 tools", "Added notes: 3 tools")
    assert not is_in("Saved.\nAdded", "Added\nSaved.")


def test_the_steps_that_download_nothing_work_as_shown(sutler):
    follow(sutler, [(language, block) for language, block in BLOCKS if DOWNLOADS not in block])
    assert [record["alias"] for record in sutler.audit("remove")] == ["notes"]


@pytest.mark.heavy
def test_the_published_server_works_as_shown(sutler):
    sutler.allow_installs()
    (step,) = [(language, block) for language, block in BLOCKS if DOWNLOADS in block]
    follow(sutler, [step])


@pytest.mark.heavy
def test_the_readmes_need_ends_in_a_workbook(sutler):
    sutler.allow_installs()
    transcript = (ROOT / "README.md").read_text(encoding="utf-8").partition("```console\n")[2].partition("```")[0]
    assert transcript in (ROOT / "README.zh.md").read_text(encoding="utf-8")
    here = transcript.replace("/home/ada/site", str(sutler.project)).replace("sandbox: bubblewrap", "sandbox: …")
    follow(sutler, [("console", here)])
    with zipfile.ZipFile(sutler.project / "budget.xlsx") as workbook:
        assert b"<f>B1+B2</f>" in workbook.read("xl/worksheets/sheet1.xml")
