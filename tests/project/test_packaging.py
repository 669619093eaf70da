"""Sutler as a stranger installs it, outside the checkout."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import jsonschema_rs
import pytest

from sutler import __version__
from tests.support.programs import OWNER_ENV, ROOT, TOOLS, conda, install, shared

UV = Path(sys.executable).with_name("uv")


def test_the_shell_completes_verbs(sutler):
    sutler.env |= {"_SUTLER_COMPLETE": "complete_bash", "COMP_WORDS": "sutler appr", "COMP_CWORD": "1"}
    assert sorted(sutler.run().stdout.split()) == ["approvals", "approve"]


@pytest.mark.heavy
def test_server_json_is_valid_and_names_this_version():
    entry = json.loads((ROOT / "server.json").read_text())
    jsonschema_rs.validate(json.loads(shared("data", "registry", "server.schema.json").read_text()), entry)
    assert entry["version"] == entry["packages"][0]["version"] == __version__
    assert f"mcp-name: {entry['name']}" in (ROOT / "README.md").read_text()


def python_of(version):
    is_ours = sys.version.startswith(f"{version}.")
    return sys.executable if is_ours else conda(f"python-{version}", f"python={version}") / "python"


def with_pip(folder, requirement, python):
    install(python, "-m", "venv", folder)
    install(folder / "bin/pip", "install", "--quiet", "--no-compile", requirement)
    return folder / "bin/sutler"


def with_uv_tool(folder, requirement, python):
    places = [f"UV_TOOL_DIR={folder}", f"UV_TOOL_BIN_DIR={folder}/bin", f"UV_CACHE_DIR={TOOLS}/uv-cache"]
    install("env", *places, UV, "tool", "install", "--system-certs", "--python", python, requirement)
    return folder / "bin/sutler"


def wheel(folder):
    install(UV, "build", "--quiet", "--wheel", "--no-build-isolation", "--python", sys.executable, "-o", folder, ROOT)
    return next(folder.glob("*.whl"))


def repository(folder):
    return f"git+{ROOT.as_uri()}"


# Each installer, each form and the oldest and newest Python once; ALL_INSTALLS=1 adds the other two pairings.
PAIRINGS = [(with_pip, wheel, "3.11"), (with_uv_tool, repository, "3.15")]
PAIRINGS += [(with_uv_tool, repository, "3.11"), (with_pip, wheel, "3.15")] * bool(OWNER_ENV.get("ALL_INSTALLS"))


@pytest.mark.heavy
@pytest.mark.parametrize(("installer", "form", "version"), PAIRINGS)
def test_an_installed_sutler_runs_the_demo(sutler, installer, form, version):
    program = installer(sutler.folder / "installed", form(sutler.folder), python_of(version))
    sutler.allow_installs()
    sutler.env["TMPDIR"] = str(sutler.folder)
    options = {"env": sutler.env, "cwd": sutler.project, "capture_output": True, "text": True}
    demo = subprocess.run([program, "demo"], **options)
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert all(said in demo.stdout for said in ("(npm:", "Ada Lovelace", "(pypi:", "Removed excel."))
    with zipfile.ZipFile(re.search(r"The workbook is (.+) \(", demo.stdout)[1]) as workbook:
        assert b"<f>B1+B2</f>" in workbook.read("xl/worksheets/sheet1.xml")
    assert "plan-with-ready-tools" in subprocess.run([program, "skill", "list"], **options).stdout
    assert not sutler.state.exists() or not (sutler.state / "packages").exists()
    if version == "3.15":
        sutler.configure(embedding_model="auto")
        doctor = subprocess.run([program, "doctor"], **options)
        assert doctor.returncode == 0 and re.search(r"ONNX Runtime.*Python 3\.15.*keywords only", doctor.stdout)
        found = subprocess.run([program, "search", "edit a spreadsheet", "--json"], **options)
        assert (json.loads(found.stdout)["index"], found.stderr) == ("keywords", "")
        assert "sutler.starter/excel" in found.stdout and not list(sutler.state.glob("cache/model*"))


def test_setup_recovers_from_a_virtual_environment_that_could_not_be_made(sutler):
    """Debian's Python without python3-venv fails half way, and leaves a Python that has no pip."""
    for name in ("scripts/setup", "requirements.lock", "pyproject.toml"):
        (copy := sutler.project / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, copy)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", sutler.project / ".venv"], check=True)
    (python := sutler.folder / "python").write_text('#!/bin/sh\n[ "$1" = -c ]\n')
    python.chmod(0o755)
    done = subprocess.run([sutler.project / "scripts/setup"], env=sutler.env | {"PYTHON": python}, capture_output=True)
    assert done.returncode == 1 and b"install python3-venv" in done.stderr
    assert not (sutler.project / ".venv").exists()
