"""Which project a host gets: the named one, its working folder, or its first root."""

import json

import pytest

from sutler.core import mcp
from tests.files.test_repositories import git
from tests.support.resident import ResidentInThread
from tests.support.scratch import SUTLER, Host, text

READ = {"name": "capability_invoke", "arguments": {"name": "fs.read", "arguments": {"path": "name.txt"}}}


class Editor(Host):
    """A host of the 2025 generation that has roots."""

    roots, asked = (), 0

    def open(self, *roots):
        self.roots = [{"uri": root} for root in roots]
        self.notify("notifications/roots/list_changed")
        answer = json.loads(text(self.request("tools/call", READ)))
        return answer.get("content") or answer["code"]

    def _dispatch(self, message):
        if message.get("method") != "roots/list":
            return super()._dispatch(message)
        self.asked += 1
        return self._put({"id": message["id"], "result": {"roots": self.roots}})


def editor(sutler, cwd, *flags):
    host = sutler.cleanup.enter_context(Editor([*SUTLER, "serve", *flags], env=sutler.env, cwd=cwd, popen=sutler.popen))
    host.request("initialize", {"protocolVersion": "2025-11-25", "capabilities": {"roots": {"listChanged": True}}})
    return host


def named(folder):
    folder.mkdir(exist_ok=True, parents=True)
    (folder / "name.txt").write_text(folder.name)
    return folder.as_uri()


def test_a_host_that_starts_at_home_gets_its_first_root_as_that_changes(sutler):
    host, first, second = editor(sutler, sutler.home), named(sutler.project), named(sutler.folder / "zwei ü")
    assert host.open(first, second) == "project"
    assert json.loads(text(host.request("tools/call", READ)))["content"] == "project" and host.asked == 1
    assert host.open(named(sutler.home), first.replace("file://", "file://far"), "file://[", None, second) == "zwei ü"
    assert host.open() not in ("project", "zwei ü", "home")

    modern = READ | {"_meta": {mcp.REVISION: mcp.MODERN, mcp.CLIENT_ABILITIES: {"roots": {}}}}
    for root, name in ((first, "project"), (second, "zwei ü")):
        asked = host.request("tools/call", modern)
        retry = {"requestState": asked["requestState"], "inputResponses": {"roots": {"roots": [{"uri": root}]}}}
        assert json.loads(text(host.request("tools/call", modern | retry)))["content"] == name


@pytest.mark.heavy
def test_the_working_folder_goes_before_roots_and_a_named_project_before_both(sutler):
    root, _, _ = named(sutler.folder / "root"), named(sutler.project), named(sutler.folder / "named")
    assert editor(sutler, sutler.project).open(root) == "project"
    assert editor(sutler, sutler.project, "--project", "../named").open(root) == "named"
    for folder in (sutler.home, sutler.folder / "missing"):
        refused = sutler.run("serve", "--project", folder)
        assert refused.returncode == 1 and "cannot be a project" in refused.stderr


@pytest.mark.heavy
def test_install_gives_one_host_a_fixed_project(sutler):
    done = sutler.on_terminal("install", "--client", "claude-desktop", "--project", sutler.project, "--yes")
    (file,) = sutler.home.rglob("claude_desktop_config.json")
    arguments = json.loads(file.read_text())["mcpServers"]["sutler"]["args"]
    assert arguments[-3:] == ["serve", "--project", str(sutler.project)], done.stdout


@pytest.mark.heavy
def test_a_root_chooses_only_within_what_the_token_has(sutler):
    resident, linked = ResidentInThread(sutler), sutler.folder / "linked"
    git(sutler.project, "init")
    git(sutler.project, "commit", "--allow-empty", "-m", "first")
    git(sutler.project, "worktree", "add", str(linked))
    token, without = resident.token("one"), resident.token("none", cwd=sutler.home)

    def read(token, root):
        result = resident.post(token, "tools/call", READ, abilities={"roots": {}}).json()["result"]
        if state := result.get("requestState"):
            retry = {"requestState": state, "inputResponses": {"roots": {"roots": [{"uri": root}]}}}
            result = resident.post(token, "tools/call", READ | retry, abilities={"roots": {}}).json()["result"]
        return json.loads(text(result)).get("content")

    assert read(without, named(sutler.project)) is None
    for folder in (sutler.project / "part", linked):
        assert read(token, named(folder)) == folder.name
    assert resident.answer(token, READ["name"], **READ["arguments"])["content"] == "project"
    for folder in (sutler.folder / "other", sutler.project / ".ssh", sutler.project / ".claude"):
        assert read(token, named(folder)) == "project"
