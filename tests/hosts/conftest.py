import pytest

MOVING_VARIABLES = ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "KIMI_CODE_HOME", "GEMINI_CLI_HOME")


@pytest.fixture(autouse=True)
def no_real_hosts(request, sutler, monkeypatch):
    """The settings and programs of this machine's own hosts cannot be found, and the project is the scratch one."""
    monkeypatch.chdir(sutler.project)
    for name in MOVING_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    programs = sutler.folder / "bin"
    programs.mkdir()
    if not request.node.get_closest_marker("heavy"):
        sutler.env["PATH"] = str(programs)
        monkeypatch.setenv("PATH", str(programs))
