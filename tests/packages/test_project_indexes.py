"""A package that a project takes from its own index comes from there, with the owner's consent, and from no other."""

import json

import pytest

from sutler.broker.operations.update import update
from sutler.broker.operations.write import write
from sutler.core.entry import Package
from sutler.core.errors import NeedsApproval, SutlerError
from tests.support.indexes import NODE_SERVER, Index

pytestmark = pytest.mark.anyio

TOKEN = "dummy-private-token"


@pytest.fixture
def autonomy():
    return "sandboxed"


@pytest.fixture
def private(index, monkeypatch):
    monkeypatch.setenv("CORP_TOKEN", TOKEN)
    yield (private := Index(TOKEN))
    private.close()


def publish_python(index, private, name="tool"):
    index.python(name, first="sys.argv.append('public')")
    private.python(name, first="sys.argv.append('private')")


def map_scope(sutler, private):
    lines = [f"@corp:registry=http://{private.address}/npm/", f"//{private.address}/:_authToken=${{CORP_TOKEN}}"]
    (sutler.project / ".npmrc").write_text("\n".join(lines))


def use_index(sutler, private, option="--extra-index-url"):
    (sutler.project / "requirements.txt").write_text(f"{option} http://me:${{CORP_TOKEN}}@{private.address}/simple\n")


async def approved(agent, private, *given, **more):
    private.asked.clear()
    asked = await agent.add(*given, **more)
    assert (asked["status"], private.asked) == ("needs_approval", []), asked
    assert "CORP_TOKEN" in asked["message"] or "UV_INDEX_CORP_PASSWORD" in asked["message"]
    agent.broker.guard.answer(asked["reference"], "once")
    answer = await agent.add(*given, **more)
    assert answer["status"] == "ok", answer
    assert TOKEN not in json.dumps([asked, answer, await agent.state(answer["alias"])])
    return answer


def holds_token(sutler):
    files = [*(sutler.state / "packages").rglob("*"), *sutler.state.glob("*.*"), *sutler.state.glob("logs/*")]
    return [file for file in files if file.is_file() and not file.is_symlink() and TOKEN.encode() in file.read_bytes()]


async def test_a_scopes_registry_is_used_and_its_token_is_kept_nowhere(agent, index, private, sutler):
    index.npm("@corp/tool", first="process.argv.push('public')")
    private.npm("@corp/tool", first="process.argv.push('private')")
    map_scope(sutler, private)
    assert (await agent.add("npx -y @corp/tool"))["status"] == "needs_approval"
    (web := sutler.project / "apps/web").mkdir(parents=True)
    (sutler.project / ".npmrc").rename(web / ".npmrc")  # a subproject's counts too
    await approved(agent, private, "npx -y @corp/tool")
    assert ((await agent.state())["argv"], index.asked, holds_token(sutler)) == (["private"], [], [])


@pytest.mark.heavy  # npm starts a dozen times
@pytest.mark.parametrize("public_twin", [True, False])
async def test_only_a_package_that_depends_on_the_scope_asks(agent, index, private, sutler, public_twin):
    index.npm("plain")
    index.npm("tool", first="require('@corp/lib')", dependencies={"@corp/lib": "1"})
    private.npm("@corp/lib", files={"index.js": "process.argv.push('private')"})
    if public_twin:
        index.npm("@corp/lib", files={"index.js": "process.argv.push('public')"})
        assert (await agent.add("npm:tool", alias="before"))["status"] == "ok"
    map_scope(sutler, private)
    assert (await agent.add("npm:plain", alias="plain"))["status"] == "ok"
    await approved(agent, private, "npm:tool")
    assert (await agent.state())["argv"] == ["private"]


@pytest.mark.heavy
@pytest.mark.parametrize("option", ["--extra-index-url", "--index-url"])
async def test_nothing_passes_from_the_public_package_to_the_private_one(agent, index, private, sutler, option):
    publish_python(index, private)
    name = agent.publish(Package("pypi", "tool", "1.0"))
    assert (await agent.add(name, alias="public"))["status"] == "ok"
    use_index(sutler, private, option)
    assert (await agent.add(name, alias="public"))["code"] == "alias_taken"
    await approved(agent, private, name)
    assert ((await agent.state())["argv"], holds_token(sutler)) == (["private"], [])
    assert len({stored.record.identity for stored in agent.broker.catalog.sources.values()}) == 2
    (sutler.project / "requirements.txt").unlink()
    await agent.add(name, alias="again")
    assert (await agent.state("again"))["argv"] == ["public"]


@pytest.mark.heavy
async def test_an_update_stays_with_its_index_and_a_second_package_does_not_ask(agent, index, private, sutler):
    publish_python(index, private)
    index.python("tool", "9.0")
    index.python("other")
    use_index(sutler, private)
    await approved(agent, private, "pypi:tool")
    assert (await agent.add("pypi:other", alias="other"))["status"] == "ok"
    private.python("tool", "2.0")
    agent.context.project = sutler.home / "elsewhere"
    assert (await update(agent.broker, agent.context, "s"))["version"] == "2.0"
    (sutler.project / "requirements.txt").unlink()
    with pytest.raises(SutlerError, match="has changed"):
        await update(agent.broker, agent.context, "s")


async def test_a_refused_login_never_falls_back_to_the_public_index(agent, index, private, sutler, monkeypatch):
    publish_python(index, private)
    use_index(sutler, private)
    monkeypatch.setenv("CORP_TOKEN", "dummy-expired-token")
    agent.broker.guard.answer((await agent.add("pypi:tool"))["reference"], "once")
    answer = await agent.add("pypi:tool")
    assert (answer["code"], "requirements.txt" in answer["next"], index.asked) == ("unreachable", True, [])


async def test_a_dependency_that_is_tied_to_an_index_comes_from_there(agent, index, private, sutler, monkeypatch):
    index.python("plain")
    index.python("tool", first="import lib; sys.argv.append(lib.origin)", metadata=["Requires-Dist: lib"])
    index.library("lib", "9.0", "origin = 'public'")
    private.library("lib", "1.0", "origin = 'private'")
    monkeypatch.setenv("UV_INDEX_CORP_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_CORP_PASSWORD", TOKEN)
    about = f'name = "corp"\nurl = "http://{private.address}/simple"\nexplicit = true'
    (sutler.project / "pyproject.toml").write_text(f'[tool.uv.sources]\nlib.index = "corp"\n[[tool.uv.index]]\n{about}')
    assert (await agent.add("pypi:plain", alias="plain"))["status"] == "ok"
    await approved(agent, private, "pypi:tool")
    assert (await agent.state())["argv"] == ["private"]


async def test_a_name_that_the_project_takes_from_its_own_folder_is_not_looked_up(agent, index, sutler):
    (sutler.project / "package.json").write_text('{"devDependencies": {"@corp/tool": "workspace:*"}}')
    answer = await agent.add("npx @corp/tool")
    assert (answer["code"], "package.json" in answer["message"], index.asked) == ("project_index", True, [])


async def test_a_written_tool_keeps_its_index_in_another_project(agent, index, private, sutler):
    index.library("lib", code="origin = 'public'")
    private.library("lib", code="origin = 'private'")
    use_index(sutler, private)
    code = '# /// script\n# dependencies = ["lib"]\n# ///\nimport lib\ndef main(arguments):\n    return lib.origin\n'
    tool = {"name": "which", "description": "Say where lib is from", "code": code, "examples": [{"arguments": {}}]}
    with pytest.raises(NeedsApproval) as asked:
        await write(agent.broker, agent.context, **tool)
    agent.broker.guard.answer(asked.value.reference, "once")
    await write(agent.broker, agent.context, **tool)
    agent.context.project = sutler.home / "elsewhere"
    assert "private" in json.dumps(await agent.broker.invoker.call("written.which", {}, agent.context))
    await write(agent.broker, agent.context, **tool)
    assert "private" in json.dumps(await agent.broker.invoker.call("written.which", {}, agent.context))


@pytest.mark.heavy
@pytest.mark.parametrize("owners", ["UV_INDEX", "UV_EXTRA_INDEX_URL", "uv.toml"])
async def test_the_owners_extra_index_does_not_outrank_the_projects(agent, index, private, sutler, monkeypatch, owners):
    publish_python(index, private)
    if owners == "uv.toml":
        (sutler.home / ".config/uv").mkdir(parents=True)
        (sutler.home / ".config/uv/uv.toml").write_text(f'[[index]]\nurl = "http://{index.address}/simple"')
    else:
        monkeypatch.setenv(owners, f"http://{index.address}/simple")
    use_index(sutler, private, "--index-url")
    await approved(agent, private, "pypi:tool")
    assert (await agent.state())["argv"] == ["private"]


async def test_a_subprojects_python_index_asks_and_a_dependencys_own_settings_do_not(agent, index, private, sutler):
    index.python("tool")
    for folder, status in (("node_modules/x", "ok"), ("backend", "needs_approval")):
        (sutler.project / folder).mkdir(parents=True)
        (sutler.project / folder / "uv.toml").write_text(f'[[index]]\nurl = "http://{private.address}/simple"')
        assert (await agent.add("uvx tool", alias=status))["status"] == status
    assert private.asked == []


async def test_an_install_that_cannot_write_names_the_disk(agent, index):
    index.python("tool")
    agent.runtime.home.cache.mkdir(parents=True, exist_ok=True)
    (blocker := agent.runtime.home.cache / "installing").touch()
    for identifier in ("pypi:tool", "npm:tool"):
        answer = await agent.add(identifier)
        assert (answer["code"], "disk" in answer["message"]) == ("bad_state", True)
    blocker.unlink()
    assert (await agent.add("pypi:tool"))["status"] == "ok"


@pytest.mark.parametrize(
    "command",
    [
        "npm exec -y -- @corp/tool",
        "npm --prefix . x --package=@corp/tool@1 tool",
        "env A=1 npx -y @corp/tool",
        "sh -c 'cd . && npx -y @corp/tool'",
        "cmd:npx alias@npm:@corp/tool",
        "pnpm dlx @corp/tool",
        "sh run.sh",
        "npm run serve",
        "uv tool run --from tool x",
        "uv run --with tool x",
        "pipx run tool",
        "env uvx tool",
    ],
)
async def test_a_runner_inside_a_command_does_not_bypass_the_index(agent, index, private, sutler, command):
    map_scope(sutler, private)
    use_index(sutler, private)
    (sutler.project / "run.sh").write_text("# It's the server.\nexec npx -y \\\n @corp/tool")
    (sutler.project / "package.json").write_text('{"scripts": {"serve": "npx @corp/tool"}}')
    answer = await agent.add(command)
    assert (answer.get("code"), index.asked, private.asked) == ("project_index", [], []), answer
    assert ".npmrc" in answer["message"] or "requirements.txt" in answer["message"]


async def test_a_runner_of_the_projects_own_copy_is_free(agent, index, private, sutler):
    map_scope(sutler, private)
    (folder := sutler.project / "node_modules/.bin").mkdir(parents=True)
    (folder / "tool").write_text(f"#!/usr/bin/env node\n{NODE_SERVER}")
    (folder / "tool").chmod(0o755)
    (sutler.project / "package.json").write_text("{}")
    assert (await agent.add("npm exec tool", access={"read": ["."]}))["status"] == "ok"
    assert (await agent.add("npm exec other", access={"network": True}, alias="t"))["code"] == "project_index"


async def test_a_postgres_query_asks_even_with_no_secret_and_no_private_address(agent, index):
    index.npm("@modelcontextprotocol/server-postgres", "0.6.2")
    index.python("plain")
    await agent.add("npm:@modelcontextprotocol/server-postgres", {"args": ["postgresql://db.example/x"]}, alias="db")
    with pytest.raises(NeedsApproval):
        await agent.state("db")
    await agent.add("pypi:plain")
    assert await agent.state()
