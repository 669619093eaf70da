"""Packages stay current on request, come back when their files have gone, and leave little behind."""

import json
import os
import threading

import pytest

from sutler.broker.operations.disk_usage import can_be_freed, clean, space_used
from sutler.broker.operations.update import check_versions, update
from sutler.broker.operations.verify import verify
from sutler.core.errors import SutlerError
from sutler.files.trees import delete_tree
from sutler.packages.prefixes import Prefixes
from tests.hosts.homes import command, save

pytestmark = pytest.mark.anyio


def settle():
    for thread in threading.enumerate():
        if thread.name == "tidy":
            thread.join()


def installed(agent, pattern):
    return [path.name for path in agent.runtime.home.packages.glob(pattern)]


@pytest.mark.heavy
def test_update_lists_what_is_outdated_and_moves_it_only_on_request(sutler, index, monkeypatch):
    monkeypatch.setenv("SUTLER_AUTONOMY", "full")
    index.python("tool"), index.python("steady")
    for name in ("tool", "steady"):
        assert command("add", f"pypi:{name}").exit_code == 0
    index.python("tool", "2.0")
    shown = command("update")
    assert shown.exit_code == 0 and ["tool", "1.0", "2.0"] in map(str.split, shown.stdout.splitlines())
    assert "Up to date: steady." in shown.stdout and "Nothing was changed" in shown.stdout
    done = json.loads(command("update", "--yes", "--json").stdout)["sources"]
    assert [(one.get("previous_version"), one["version"]) for one in done] == [("1.0", "2.0"), (None, "1.0")]


@pytest.mark.heavy
def test_an_imported_package_in_the_sandbox_is_updated_with_its_key(sutler, index):
    index.npm("tool")
    entry = {"command": "npx", "args": ["-y", "tool"], "env": {"API_KEY": "key-5f1c9a7e3b2d"}}
    entry["env"]["npm_config_registry"] = sutler.env["npm_config_registry"]
    file = save(sutler.home / "servers.json", json.dumps({"mcpServers": {"s": entry}}))
    for words in (("import", file, "--yes"), ("edit", "s", "--sandbox", "--yes")):
        done = sutler.on_terminal(*words)
        assert done.returncode == 0, done.stdout
    index.npm("tool", "2.0.0")
    assert "Version: 1.0.0 → 2.0.0" in sutler.on_terminal("update", typed=[("Update it? [y/N]", "y")]).stdout
    assert "API_KEY" in sutler.run("invoke", "s.state").stdout


@pytest.mark.heavy
async def test_a_package_that_has_not_changed_is_up_to_date(agent, index):
    index.python("tool")
    await agent.add("pypi:tool")
    assert (await update(agent.broker, agent.context, "s"))["changes"] == {}


async def test_a_package_that_cannot_be_looked_up_is_not_called_up_to_date(agent, index, monkeypatch):
    index.python("tool")
    await agent.add("pypi:tool")
    monkeypatch.setenv("PIP_INDEX_URL", f"http://{index.address}/nothing")
    [found] = await check_versions(agent.broker, agent.context)
    assert (found["status"], found["alias"]) == ("error", "s") and "outdated" not in found


@pytest.mark.heavy
@pytest.mark.parametrize("lost", ["*", "*/bin/python"])
async def test_a_python_package_comes_back_with_the_dependencies_that_it_had(agent, index, lost):
    index.library("lib")
    index.python("tool", metadata=["Requires-Dist: lib"])
    await agent.add("pypi:tool")
    data = save(agent.runtime.home.private_home(agent.broker.catalog.records()[0].data.folder) / "notes", "mine")
    index.library("lib", "2.0"), index.python("tool", "2.0")
    for _ in range(2):
        await agent.broker.pool.stop("s")
        for path in list(agent.runtime.home.packages.glob(lost)):
            delete_tree(path)
        assert await agent.state()
    await clean(agent.broker)
    assert sorted(installed(agent, "*/lib/*/*/*.dist-info")) == ["lib-1.0.dist-info", "tool-1.0.dist-info"]
    assert data.read_text() == "mine"


@pytest.mark.heavy
async def test_an_npm_package_comes_back_unless_the_index_now_has_other_code(agent, index):
    index.npm("lib"), index.npm("tool", dependencies={"lib": "*"})
    await agent.add("npm:tool")
    index.npm("lib", "2.0.0")
    delete_tree(next(agent.runtime.home.packages.glob("*/node_modules")))
    assert (await verify(agent.broker, agent.context, "s"))["status"] == "ok"
    [manifest] = agent.runtime.home.packages.glob("*/node_modules/lib/package.json")
    assert json.loads(manifest.read_text())["version"] == "1.0.0"

    await agent.broker.pool.stop("s")
    await clean(agent.broker)
    delete_tree(agent.runtime.home.packages)
    index.npm("lib", "1.0.0", first="// changed")
    with pytest.raises(SutlerError, match="does not match its hash") as refused:
        await agent.state()
    assert "The files of s" in refused.value.message
    assert "sutler update s" in refused.value.next and not agent.prefixes()


async def test_a_package_whose_pins_were_never_noted_comes_back_at_its_version(agent, index):
    index.python("tool")
    await agent.add("pypi:tool")
    index.python("tool", "2.0")
    await agent.broker.pool.stop("s")
    for folder in (agent.runtime.home.packages, agent.runtime.home.tree("any").parent):
        delete_tree(folder)
    assert await agent.state() and installed(agent, "*/lib/*/*/*.dist-info") == ["tool-1.0.dist-info"]


async def test_clean_frees_what_nothing_needs_and_leaves_data_packages_and_running_installs(agent, index, sutler):
    index.python("tool")
    await agent.add("pypi:tool")
    settle()
    home, prefixes, [record] = agent.runtime.home, agent.prefixes(), agent.broker.catalog.records()
    private, blob = home.private_home(record.data.folder), os.urandom(300_000)
    bytecode = private.joinpath(".cache/bytecode", *home.packages.parts[1:])
    unneeded = [home.cache / "npm/x", home.packages / "npm-unused-1/x", home.packages / "pythons/cpython-3.9.1-x/x"]
    unneeded += [bytecode / "python-earlier-1/x", home.cache / "installing/killed/x"]
    kept = [private / ".cache/x", home.outbox(record.data.folder) / "x", bytecode / prefixes[0] / "x"]
    kept.append(sutler.project / "python-elsewhere/x")
    for path in (*unneeded, *kept):
        save(path, blob)
    linked = home.private_home("other").joinpath(".cache/bytecode", *home.packages.parts[1:])
    linked.parent.mkdir(parents=True), linked.symlink_to(sutler.project)
    assert space_used(home, [record]).data["s"] > 3 * len(blob) and can_be_freed(agent.broker) > 5 * len(blob)
    assert (await clean(agent.broker, dry_run=True))["freed"] and all(path.exists() for path in unneeded)

    async with Prefixes(agent.runtime).scratch() as working:
        assert "An install is running" in (await clean(agent.broker))["note"]
        assert working.exists() and unneeded[0].exists()
    assert (await clean(agent.broker))["freed"] > len(blob)
    assert not any(path.exists() for path in (*unneeded, home.cache / "uv")) and all(path.exists() for path in kept)
    await agent.broker.pool.stop("s")
    assert await agent.state() and not sutler.audit("reinstall")


def test_doctor_says_where_the_space_goes_and_what_clean_then_frees(sutler):
    save(sutler.state / "cache/npm/x", os.urandom(3_000_000)), save(sutler.state / "results/x", os.urandom(2_000_000))
    [space] = [line for line in command("doctor").stdout.splitlines() if line.split()[1] == "space"]
    assert "5 MB: download caches 3 MB, results 2 MB. `sutler clean` frees 3 MB" in space
    assert command("clean").stdout.startswith("Freed 3 MB.")


@pytest.mark.parametrize(("megabytes", "stays"), [(1, True), (3, False)])
async def test_the_download_caches_are_emptied_when_they_outgrow_their_limit(make_runtime, megabytes, stays):
    runtime = make_runtime(download_cache_mb=2)
    cached = save(runtime.home.cache / "npm/x", os.urandom(megabytes << 20))
    shared = save(runtime.home.cache / "uv/x", os.urandom(3 << 20))

    async def make(prefix):  # as uv does; deleting that file would free nothing
        os.link(shared, prefix / "x")

    prefix = await Prefixes(runtime).obtain("python-tool-1", make)
    settle()
    assert cached.exists() == stays and (prefix / "x").stat().st_size == 3 << 20


@pytest.mark.heavy
async def test_an_update_leaves_neither_the_old_package_nor_its_bytecode(agent, index):
    agent.needs_sandbox()
    index.python("tool")
    await agent.add("pypi:tool")
    index.python("tool", "2.0")
    await update(agent.broker, agent.context, "s")
    settle()
    compiled = agent.runtime.home.root.glob("homes/*/.cache/bytecode/**/python-tool-*")
    assert [path.name for path in compiled] == agent.prefixes() == installed(agent, "python-tool-2.0-*")
