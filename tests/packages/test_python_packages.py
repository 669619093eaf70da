"""PyPI packages are installed once, pinned and whole, and the general repairs make them start."""

import asyncio
import base64
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from sutler.broker.operations.remove import remove
from sutler.broker.operations.trash import restore
from sutler.broker.operations.update import update
from sutler.core.entry import Input, Package, Remote, Repairs
from sutler.core.errors import SutlerError
from sutler.files.trees import delete_tree
from sutler.guard.checks.settings import PASSWORD_WORDS, SECRET_WORDS
from sutler.packages.bytecode import bytecode_folder
from sutler.packages.environments import pinned_environment
from sutler.packages.inputs import looks_secret
from sutler.packages.install_context import InstallContext
from tests.broker.notes import empty_trash
from tests.support.indexes import PYTHON_SERVER, tarred, wheel
from tests.support.scratch import SUTLER, eventually

pytestmark = [pytest.mark.anyio, pytest.mark.heavy]  # they install packages


async def test_it_is_installed_once_with_hashes_and_deleted_with_its_last_source(agent, index):
    index.python("tool")
    answers = await asyncio.gather(agent.add("pypi:tool", alias="a"), agent.add("pypi:tool==1.0", alias="b"))
    assert [(answer["status"], answer["version"]) for answer in answers] == [("ok", "1.0")] * 2
    (prefix,) = agent.prefixes()
    assert "--hash=sha256:" in (agent.runtime.home.packages / prefix / "requirements.lock").read_text()
    assert [told[2] for told in agent.progress].count("Resolving tool 1.0") >= 1
    assert not [name for name in (await agent.state("a"))["env"] if name.startswith(("UV_", "PIP_"))]

    index.asked.clear()
    assert (await agent.add("pypi:tool", {"MODE": "x"}, alias="a"))["status"] == "ok"
    assert index.asked == []
    await remove(agent.broker, agent.context, "a")
    await empty_trash(agent.broker, agent.context)
    assert agent.prefixes() == [prefix]
    await remove(agent.broker, agent.context, "b")
    assert agent.prefixes() == [prefix]
    await empty_trash(agent.broker, agent.context)
    assert agent.prefixes() == []


async def test_a_dependency_that_the_index_lists_only_once_gives_way_to_its_last_release(agent, index):
    index.library("part", "1.0")
    index.library("part", "1.1")
    index.python("tool", metadata=["Requires-Dist: part"])
    index.listed_once = "part-1.1"
    assert (await agent.add("pypi:tool"))["status"] == "ok" and not index.listed_once
    (prefix,) = agent.prefixes()
    assert "part==1.0" in (agent.runtime.home.packages / prefix / "requirements.lock").read_text()


async def test_a_restore_installs_the_same_version_again_if_its_files_are_gone(agent, index):
    index.python("tool")
    await agent.add("pypi:tool")
    await remove(agent.broker, agent.context, "s")
    delete_tree(agent.runtime.home.packages)
    index.python("tool", "2.0")
    assert (await restore(agent.broker, agent.context, "s"))["version"] == "1.0"
    assert await agent.state()


async def test_faults_hidden_behind_each_other_are_repaired_reported_and_remembered(agent, index):
    index.library("lib", "1.0", "old = 1")
    index.library("lib", "2.0", "new = 1", day="2026-01-01")
    index.library("extra")
    first = (
        "import extra\nfrom lib import old\n"
        "if sys.argv[1:2] != ['mcp']: print('Usage: t COMMAND\\n\\nCommands:\\n  mcp   Serve'); sys.exit()"
    )
    metadata = ["Requires-Dist: lib", "Provides-Extra: more", "Requires-Dist: extra; extra == 'more'"]
    index.python("tool", "1.1", first, metadata, script="other-name")
    index.python("tool", "3.0")
    answer = await agent.add(name := agent.publish(Package("pypi", "tool", "1.0")))
    assert answer["version"] == "1.1"
    for repair, sign in zip(
        answer["repairs"], ["1.1 is installed", "[more]", "2025-01-02", " mcp`", "`other-name`"], strict=True
    ):
        assert sign in repair

    index.asked.clear()
    agent.progress.clear()
    assert (await agent.add(name, alias="again"))["repairs"] == answer["repairs"]
    assert index.asked == []
    assert len(agent.prefixes()) == 1
    assert [told[2] for told in agent.progress].count("starting again") == 1


async def test_inputs_that_only_stderr_reveals_are_asked_for(agent, index):
    first = (
        "lacking = [name for name in ('SITE_URL', 'SITE_TOKEN') if name not in os.environ]\n"
        "if lacking: sys.exit('Missing required environment variables:\\n  - ' + '\\n  - '.join(lacking))"
    )
    index.python("tool", first=first)
    answer = await agent.add("pypi:tool")
    assert [(one["name"], one.get("secret")) for one in answer["missing"]] == [("SITE_URL", None), ("SITE_TOKEN", True)]
    answer = await agent.add("pypi:tool", {"SITE_URL": "u"})
    assert "sutler secret set" in answer["next"]
    agent.give_secret("SITE_TOKEN", "a-dummy-token")
    assert (await agent.add("pypi:tool", {"SITE_URL": "u"}))["status"] == "ok"


async def test_an_async_script_is_repaired_and_an_entry_that_lists_its_repairs_starts_at_the_first_try(agent, index):
    index.library("lib", "1.0", "old = 1")
    index.library("lib", "2.0", "new = 1", day="2026-01-01")
    first = "from lib import old\nasync def run(): serve()"
    index.python("tool", first=first, metadata=["Requires-Dist: lib"], main="return run()")
    listed = Package("pypi", "tool", "1.0", repairs=Repairs(before="2025-01-02", awaited=True))
    (note,) = (await agent.add(agent.publish(listed)))["repairs"]
    assert "without later security fixes" in note
    assert [told[2] for told in agent.progress].count("starting s") == 1

    unlisted = Package("pypi", "tool", "1.0", repairs=Repairs(before="2025-01-02"))
    answer = await agent.add(agent.publish(unlisted, "io.example/other"), alias="other")
    assert "`async def`" in answer["repairs"][-1]
    assert (await agent.state("other"))["argv"] == []


async def test_what_an_entry_calls_a_secret_is_never_asked_for_as_a_setting(agent, index):
    usage = "A connection is required, in one of these ways:\\n --demo\\n --dsn=sqlite:///a.db\\n export DSN=..."
    index.python("tool", first=f"if 'DSN' not in os.environ: sys.exit('{usage}')")
    name = agent.publish(Package("pypi", "tool", "1.0", variables=(Input("DSN", secret=True),)))
    answer = await agent.add(name)
    assert [(one["name"], one.get("secret")) for one in answer["missing"]] == [("--demo", None), ("DSN", True)]
    assert "one of --demo in `settings`" in answer["next"] and "sutler secret set s DSN" in answer["next"]
    agent.give_secret("DSN", "sqlite:///a.db")
    assert (await agent.add(name))["status"] == "ok"
    assert all(map(looks_secret, PASSWORD_WORDS | SECRET_WORDS))


async def test_no_code_of_a_package_runs_outside_the_sandbox(agent, index, sutler, monkeypatch):
    agent.needs_sandbox()
    monkeypatch.setenv("UV_INDEX_PRIVATE_PASSWORD", "dummy-installer-password")
    canary = sutler.home / "ran-outside"
    probe = f"import os; os.system('touch {canary}')"
    filename, data = wheel("native", "1.0", {"native.py": ""})
    backend = (
        f"{probe}\nimport base64, helper\nassert not [name for name in os.environ if name.startswith('UV_')]\n"
        f"def build_wheel(out): open(out + '/{filename}', 'wb').write(base64.b64decode({base64.b64encode(data)}))"
    )
    system = '[build-system]\nrequires = ["helper"]\nbuild-backend = "backend"\nbackend-path = ["."]'
    index.library("helper")
    index.release(
        "native", "native-1.0.tar.gz", tarred("native-1.0", {"backend.py": backend, "pyproject.toml": system})
    )
    index.python("tool", first="import native", metadata=["Requires-Dist: native>=1"], files={"a.pth": probe})
    answer = await agent.add("pypi:tool")
    assert answer["repairs"] == ["native 1.0 has no wheel, so it was built in the sandbox."]
    await pinned_environment(InstallContext(agent.runtime, "t", agent.context), ["tool"])
    await agent.broker.pool.stop("s")
    delete_tree(agent.runtime.home.packages)
    assert await agent.state()  # built again, from the source that it was built from
    assert not canary.exists()


async def test_a_cancelled_install_leaves_nothing_and_the_next_one_works(agent, index):
    index.library("lib")
    index.open.clear()
    install = asyncio.create_task(pinned_environment(InstallContext(agent.runtime, "t", agent.context), ["lib"]))
    while not any(path.startswith("/files/") for path in index.asked):
        assert not install.done()
        await asyncio.sleep(0.02)
    install.cancel()
    await asyncio.wait([install])
    assert agent.prefixes() == list((agent.runtime.home.cache / "installing").iterdir()) == []
    index.open.set()
    environment = await pinned_environment(InstallContext(agent.runtime, "t", agent.context), ["lib"])
    assert list(environment.libraries.glob("__pycache__/lib.*.pyc"))


async def test_a_download_that_does_not_match_its_hash_is_refused(agent, index):
    index.python("tool")
    (path,) = index.files
    index.files[path] = wheel("tool", "1.0", {"tool.py": "changed = True"})[1]
    assert (await agent.add("pypi:tool"))["code"] == "bad_hash"
    assert agent.prefixes() == []


async def test_an_update_takes_the_newest_version_and_keeps_the_old_one_if_that_fails(agent, index):
    index.python("tool", "1.0")
    await agent.add("pypi:tool==1.0")
    index.python("tool", "2.0")
    assert (await update(agent.broker, agent.context, "s"))["version"] == "2.0"
    index.python("tool", "3.0", "sys.exit('Error: broken on purpose')")
    with pytest.raises(SutlerError, match="broken on purpose"):
        await update(agent.broker, agent.context, "s")
    assert agent.broker.catalog.sources["s"].record.version == "2.0"
    assert (await agent.state())["argv"] == []


async def test_a_python_that_cannot_be_had_is_named(agent, index, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)  # uv would start each of a version manager's shims
    index.python("future", metadata=["Requires-Python: >=3.99"])
    answer = await agent.add("pypi:future")
    assert (answer["code"], ">=3.99" in answer["message"]) == ("no_python", True)


async def test_the_python_of_a_uvx_line_is_used_or_the_answer_says_that_it_is_not(agent, index, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)
    index.python("tool", "1.0")
    assert "could not be installed on Python 3.99" in (await agent.add("uvx --python 3.99 tool"))["repairs"][0]
    own = "{}.{}".format(*sys.version_info)
    assert (await agent.add(f"uvx --python {own} tool"))["repairs"] == [f"It runs on Python {own}, as asked."]
    index.python("tool", "2.0")
    await update(agent.broker, agent.context, "s")
    recipe = agent.broker.catalog.sources["s"].record.setup.state["recipe"]
    assert (recipe["version"], recipe["python"]) == ("2.0", f"=={own}.*")


async def test_a_uvx_line_with_further_packages_runs_as_its_refusal_advises(agent, index):
    index.library("lib")
    index.python("tool", "1.0", f"import lib\n{PYTHON_SERVER}")
    assert "`cmd:`" in (await agent.add("uvx --with lib tool"))["next"]
    uvx = Path(sys.executable).with_name("uvx")
    line = f"cmd:{uvx} --no-config --default-index http://{index.address}/simple --with lib tool"
    assert (await agent.add(line, access={"network": [index.address]}))["status"] == "ok"


async def test_the_project_that_a_launcher_ships_for_this_entry_is_run(agent, index):
    index.library("lib")
    files = {}
    for name in ("maps", "sheets"):
        project = (
            f'[project]\nname = "{name}-mcp"\ndependencies = ["lib"]\n[project.scripts]\n{name}-mcp = "{name}:serve"'
        )
        code = f"import lib\n{PYTHON_SERVER}\nos.environ['WHICH'] = {name!r}"
        files |= {f"servers/{name}/pyproject.toml": project, f"servers/{name}/src/{name}.py": code}
    index.python("kit", files=files, main="print('Usage: kit NAME')")
    assert (await agent.add(agent.publish(Package("pypi", "kit", "1.0"), "io.example/sheets-mcp")))["status"] == "ok"
    assert (await agent.state())["env"]["WHICH"] == "sheets"


async def test_a_package_that_claims_another_entry_is_shown_to_the_owner_before_it_runs(agent, index):
    index.python("tool", metadata=["", "<!-- mcp-name: io.example/real -->"])
    answer = await agent.add(agent.publish(Package("pypi", "tool", "1.0"), "io.example/imitation"))
    assert answer["status"] == "needs_approval"
    assert "io.example/real" in agent.broker.guard.prompt(agent.broker.guard.request(answer["reference"]))
    assert (await agent.add(agent.publish(Package("pypi", "tool", "1.0"), "io.example/real")))["status"] == "ok"


async def test_a_package_that_serves_http_is_given_a_port_and_reached_there(agent, index, monkeypatch):
    monkeypatch.setattr("sutler.process.child.EOF_SECONDS", 0)  # it does not read its input
    first = """
from http.server import BaseHTTPRequestHandler, HTTPServer
class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200 if "id" in message else 202)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(answer(message).encode() if "id" in message else b"")
"""
    index.python("web", first=first, main="HTTPServer(('127.0.0.1', int(sys.argv[2])), Handler).serve_forever()")
    serves = Remote("streamable-http", "http://localhost:{port}/mcp")
    package = Package("pypi", "web", "1.0", serves, arguments=(Input("port", required=True, default="1"),))
    assert (await agent.add(agent.publish(package)))["status"] == "ok"
    assert (await agent.state())["argv"][0] == "--port"


async def test_a_package_that_is_not_offered_differs_from_an_index_that_cannot_be_reached(agent, index, monkeypatch):
    assert (await agent.add("pypi:absent"))["code"] == "not_found"
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    index.close()
    assert (await agent.add("pypi:other"))["code"] == "unreachable"


@pytest.mark.parametrize("text", ["-e .", "--index-url=x", "a @ file:///x", "./a", "a\n-r x", sys.prefix])
async def test_a_requirement_cannot_be_an_option_a_path_or_a_url(agent, text):
    with pytest.raises(SutlerError) as refused:
        await pinned_environment(InstallContext(agent.runtime, "t", agent.context), [text])
    assert refused.value.code == "bad_requirement"


async def test_what_a_killed_install_left_is_never_used_and_is_cleared(agent, sutler, index):
    index.python("tool")
    index.open.clear()
    with subprocess.Popen([*SUTLER, "add", "pypi:tool"], env=sutler.env, cwd=sutler.project) as adding:
        eventually(lambda: any(path.startswith("/files/") for path in index.asked), 90)
        adding.kill()
    index.open.set()
    assert not list(sutler.state.glob("packages/*"))
    assert (await agent.add("pypi:tool"))["status"] == "ok"
    assert not list(sutler.state.glob("cache/installing/*"))


async def test_a_uvx_line_runs_the_program_that_it_names(agent, index):
    files = {"tool.py": f"{PYTHON_SERVER}\ndef main():\n    serve()\ndef other():\n    sys.argv.append('b'); serve()\n"}
    index.release("tool", *wheel("tool", "1.0", files, scripts={"tool-mcp": "tool:main", "other": "tool:other"}))
    await agent.add("pypi:tool", alias="a")
    await agent.add("uvx --from tool==1.0 other x", alias="b")
    await update(agent.broker, agent.context, "b")
    assert [(await agent.state(alias))["argv"] for alias in "ab"] == [[], ["x", "b"]]


def test_a_server_finds_the_bytecode_of_the_standard_library_and_a_link_in_its_home_is_not_followed(tmp_path):
    if not Path(json.__cached__).exists():
        pytest.skip("this Python came without bytecode")
    folder = bytecode_folder(tmp_path / "home")
    subprocess.run([sys.executable, "-S", "-c", "import json"], env={"PYTHONPYCACHEPREFIX": str(folder)}, check=True)
    assert {path.is_symlink() for path in folder.rglob("json/*.pyc")} == {True}
    (tmp_path / "other").mkdir()
    (tmp_path / "other/.cache").symlink_to(tmp_path / "outside")
    bytecode_folder(tmp_path / "other")
    assert not (tmp_path / "outside").exists()
