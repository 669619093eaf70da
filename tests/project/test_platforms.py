"""What can be checked of macOS and Windows without running there."""

import re
import subprocess
import sys

import pytest

from tests.support.programs import ROOT, TOOLS, conda

AS_ON_WINDOWS = """
import asyncio, ctypes, gc, importlib, pkgutil, sys, types
gc.disable()
import httpx2, keyring, numpy, pydantic_ai.direct, uv  # each library knows its own platforms
import msgspec, rich.console, typer, uvicorn, watchfiles, mcp
for name in ("fcntl", "grp", "pty", "pwd", "resource", "termios", "tty", "uvloop"):
    sys.modules[name] = None
sys.platform = "win32"
sys.modules["sutler.process.reaper_windows"] = types.SimpleNamespace(Reaper=None, Tree=None)
import sutler
for module in pkgutil.walk_packages(sutler.__path__, "sutler.", onerror=lambda name: None):
    try:
        if not module.name.startswith(tuple(sys.argv[1:])):
            importlib.import_module(module.name)
    except ImportError as error:
        print(module.name, error)
gc.freeze()
"""
# Imported only where there is a sandbox, or process groups.
POSIX_ONLY = [f"sutler.sandbox.{name}" for name in ("resource_limits", "bubblewrap", "builder", "inside")]
POSIX_ONLY += ["sutler.process.reaper"]


def test_no_module_that_windows_needs_imports_a_posix_one(sutler):
    done = subprocess.run(
        [sys.executable, "-c", AS_ON_WINDOWS, *POSIX_ONLY], capture_output=True, text=True, env=sutler.env
    )
    assert (done.stdout, done.stderr, done.returncode) == ("", "", 0)


LINUX_ONLY = r"sandbox/inside/(enter|supervisor|caller|reading|writes|shared_memory)\.py"
NOT_ON_WINDOWS = r"sandbox/(inside/\w+|bubblewrap|instance|resource_limits|seccomp|selftest|wal_files)\.py|/reaper\.py"
# Reading these libraries' types would take most of the time, and `scripts/check` does it.
MYPY_SETTINGS = """
[mypy]
strict = True
ignore_missing_imports = True
warn_unused_ignores = False
[mypy-anthropic.*,google.*,mcp.*,openai.*,pydantic_ai.*]
follow_imports = skip
[mypy-sutler.connectors.mcp.oauth.*,sutler.models.*,sutler.server.http.endpoint]
disable_error_code = misc, no-any-return
"""


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("platform", "excused"), [("darwin", LINUX_ONLY), ("win32", NOT_ON_WINDOWS)], ids=["mac", "win"]
)
def test_code_that_runs_on_a_system_uses_only_what_that_system_has(platform, excused, tmp_path):
    (settings := tmp_path / "mypy.ini").write_text(MYPY_SETTINGS)
    argv = [sys.executable, "-m", "mypy", "--platform", platform, "--cache-dir", TOOLS / f"mypy-{platform}"]
    argv += ["--config-file", settings, "src"]
    *findings, total = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
    assert "source files" in total
    assert [line for line in findings if not re.search(excused, line.partition(":")[0])] == []


@pytest.mark.heavy
def test_the_workflows_are_valid():
    folder = conda("actionlint", "actionlint", "shellcheck")
    argv = [folder / "actionlint", "-shellcheck", folder / "shellcheck", *(ROOT / ".github/workflows").iterdir()]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("", 0)
