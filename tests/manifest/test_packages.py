"""Locked packages, with the real installers: from an index on loopback, and real servers from the public ones."""

import json
import re
import subprocess
import tomllib

import pytest
from uv import find_uv_bin

from tests.manifest.conftest import KEY, api_document, connected, edit, owner_runs, states, write_tool
from tests.packages.conftest import index  # noqa: F401
from tests.support.indexes import tarred, wheel

pytestmark = pytest.mark.heavy
MAC_ONLY = "Requires-Dist: maclib; sys_platform == 'darwin'"
SHOWS_LIB = "# /// script\n# dependencies = ['lib']\n# ///\nimport lib\n\ndef main(arguments):\n    return lib.V\n"


@pytest.fixture
def exported(sutler, index):  # noqa: F811
    """A Python and an npm server with dependencies, of which newer versions have come out since the export."""
    sutler.preloaded = True  # these tests run many short commands
    sutler.configure(autonomy="full")
    index.library("lib", "1.0", "V = '1'")
    index.library("maclib")
    index.python("pyserver", first="import lib; os.environ['LIB'] = lib.V", metadata=["Requires-Dist: lib", MAC_ONLY])
    index.npm("dep", files={"index.js": "exports.V = '1'"})
    index.npm("macdep", os=["darwin"])
    wants = {"dependencies": {"dep": "^1.0.0"}, "optionalDependencies": {"macdep": "1.0.0"}}
    index.npm("jsserver", first="process.env.LIB = require('dep').V", **wants)
    for alias, identifier in (("py", "pypi:pyserver"), ("js", "npm:jsserver")):
        assert sutler.json("add", identifier, "--alias", alias)["status"] == "ok"
    write_tool(sutler, "version", SHOWS_LIB, {"arguments": {}})
    index.library("lib", "2.0", "V = '2'")
    index.npm("dep", "1.1.0", files={"index.js": "exports.V = '2'"})
    index.python("pyserver", "2.0")
    assert set(states(sutler.json("export")).values()) == {"added"}
    return sutler.project / "sutler.lock"


def library_of(machine, alias):
    return json.loads(machine.run("invoke", f"{alias}.state").stdout)["env"]["LIB"]


def test_a_clone_gets_the_locked_tree_and_keeps_it_when_it_is_added_again(sutler, clone, index, exported):  # noqa: F811
    lock = exported.read_text()
    assert index.address not in lock and "maclib==1.0 ; sys_platform == 'darwin'" in lock and "macdep" in lock
    assert sutler.run("up", "--check").returncode == 0
    mate = clone()
    assert set(states(mate.json("up")).values()) == {"added"}
    assert (
        library_of(mate, "py")
        == library_of(mate, "js")
        == json.loads(mate.run("invoke", "written.version").stdout)
        == "1"
    )
    assert mate.run("up", "--check").returncode == 0
    assert mate.json("add", "pypi:pyserver", "--alias", "py", "--network", "none")["version"] == "1.0"
    assert library_of(mate, "py") == "1"
    mate.json("export")
    assert (mate.project / "sutler.lock").read_text() == lock
    assert mate.json("update", "py")["version"] == "2.0" and mate.run("up", "--check").returncode == 1


@pytest.mark.parametrize(
    ("pattern", "new"),
    [
        (r"(sha256:|sha512-).{8}", r"\g<1>00000000"),
        (r'(lib==|"node_modules/dep" = \{version = "1\.)[01]', lambda found: found[1] + "21"["dep" in found[1]]),
        (r'"lib==1.0" = \[[^]]*]|"node_modules/dep" = .*', ""),
    ],
    ids=["other hashes", "other versions", "a dependency is missing"],
)
def test_a_changed_lock_is_refused(sutler, clone, exported, pattern, new):
    exported.write_text(re.sub(pattern, new, exported.read_text()).replace("[tools.version.tree.pypi]\n\n", ""))
    assert {"py": "drift", "js": "drift"}.items() <= states(sutler.json("up", "--check")).items()
    for machine in (sutler, mate := clone()):
        found = states(machine.json("up"))
        assert (found["py"], found["js"]) == ("lock_mismatch", "lock_mismatch")
    assert not connected(mate) and library_of(sutler, "py") == "1"


def test_a_lock_cannot_slip_in_a_package_that_nothing_depends_on(sutler, clone, index, exported):  # noqa: F811
    index.library("extra")
    index.npm("extra", bin={"node": "cli.js"})
    sha256 = index._python["extra"][0]["hashes"]["sha256"]
    pin = f'version = "1.0.0", integrity = "{index._npm["extra"]["1.0.0"]["dist"]["integrity"]}"'
    edit(
        exported,
        "[sources.py.package.tree.pypi]\n",
        f'[sources.py.package.tree.pypi]\n"extra==1.0" = ["sha256:{sha256}"]\n',
    )
    edit(
        exported,
        '"node_modules/dep" =',
        f'"node_modules/extra" = {{{pin}, bin = {{node = "cli.js"}}}}\n"node_modules/dep" =',
    )
    edit(exported, '{dep = "^1.0.0"}', '{dep = "^1.0.0", extra = "1.0.0"}')
    mate = clone()
    assert set(states(mate.json("up")).values()) == {"added"}
    assert [path for path in (mate.state / "packages").rglob("*") if path.stem in ("extra", "node")] == []


def test_a_locks_repairs_are_shown_and_serve_no_other_add(sutler, clone, exported):
    edit(exported, 'name = "pypi:pyserver"', 'name = "pypi:pyserver"\nrepairs = {arguments = ["--theirs"]}')
    mate = clone()
    mate.configure(autonomy="sandboxed")
    assert "--theirs" in owner_runs(mate, "up")
    assert json.loads(mate.run("invoke", "py.state").stdout)["argv"] == ["--theirs"]
    mate.json("add", "pypi:pyserver==1.0", "--alias", "own")
    assert json.loads(mate.run("invoke", "own.state").stdout)["argv"] == []


def test_a_dependency_with_no_wheel_is_pinned_by_its_source(sutler, clone, index):  # noqa: F811
    sutler.configure(autonomy="full")
    name, data = wheel("native", "1.0", {"native.py": ""})
    backend = (  # as with most builds, no two wheels are alike
        f"import os, zipfile\ndef build_wheel(out, *_):\n    open(path := out + '/{name}', 'wb').write({data!r})\n"
        "    with zipfile.ZipFile(path, 'a') as made: made.comment = os.urandom(4).hex().encode()"
    )
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    index.release(
        "native", "native-1.0.tar.gz", tarred("native-1.0", {"backend.py": backend, "pyproject.toml": system})
    )
    index.python("pyserver", metadata=["Requires-Dist: native"])
    assert sutler.json("add", "pypi:pyserver", "--alias", "py")["status"] == sutler.json("export")["status"] == "ok"
    assert sutler.run("up", "--check").returncode == 0
    assert states(clone().json("up")) == {"py": "added"}
    edit(sutler.project / "sutler.lock", index._python["native"][0]["hashes"]["sha256"], "0" * 64)
    assert states(clone().json("up")) == {"py": "lock_mismatch"}


def test_real_servers_a_service_and_a_tool_work_in_a_clone_after_one_approval_and_one_secret(sutler, clone, service):
    sutler.allow_installs()
    (sutler.project / "notes.txt").write_text("from the clone")
    (sutler.project / "api.json").write_text(json.dumps(api_document(service)))
    files = ["npm:@modelcontextprotocol/server-filesystem", "--alias", "files", "--read", ".", "--", sutler.project]
    for words in (
        files,
        ["pypi:mcp-server-time", "--alias", "time", "--network", "none"],
        ["api.json", "--alias", "api"],
    ):
        owner_runs(sutler, "add", *words)
    owner_runs(sutler, "secret", "set", "api", "token", typed=("hidden", KEY))
    write_tool(sutler)
    assert sutler.run("export").returncode == 0
    lock = (sutler.project / "sutler.lock").read_text()
    assert "://" not in lock and str(sutler.folder) not in lock + (sutler.project / "sutler.toml").read_text()

    mate = clone()
    mate.env["TZ"] = "Asia/Tokyo"
    done = mate.on_terminal("up", typed=[("Allow?", "y"), ("hidden", "the-key-of-the-team-mate")], timeout=170)
    assert done.returncode == 0 and done.stdout.count("Allow?") == len(mate.audit("request")) == 1, done.stdout
    path = json.dumps({"path": str(mate.project / "notes.txt")})
    assert "from the clone" in mate.run("invoke", "files.read_text_file", path).stdout
    assert "Europe/Paris" in mate.run("invoke", "time.get_current_time", '{"timezone": "Europe/Paris"}').stdout
    assert mate.run("invoke", "written.count", '{"text": "a b c"}').stdout.strip() == "3"
    assert mate.run("invoke", "api.items").returncode == 0
    assert service.last.headers["authorization"] == "Bearer the-key-of-the-team-mate"
    assert mate.run("up", "--check").returncode == 0

    pins = tomllib.loads(lock)["sources"]["time"]["package"]["tree"]["pypi"]
    (mate.folder / "pins.txt").write_text("\n".join(" --hash=".join([pin, *hashes]) for pin, hashes in pins.items()))
    for_a_mac = ["--python-platform=aarch64-apple-darwin", "--require-hashes", "--no-build", "--target=mac"]
    subprocess.run(
        [find_uv_bin(), "pip", "install", *for_a_mac, "-r", "pins.txt"], cwd=mate.folder, env=mate.env, check=True
    )
    assert list((mate.folder / "mac").rglob("*darwin.so"))


def test_npm_installs_the_packages_for_a_mac_from_a_lock_that_was_made_here(sutler, exported):
    tree = tomllib.loads(exported.read_text())["sources"]["js"]["package"]["tree"]["npm"]
    root = {"dependencies": {"jsserver": "1.0.0"}}
    (sutler.home / "package.json").write_text(json.dumps(root))
    (sutler.home / "package-lock.json").write_text(json.dumps({"lockfileVersion": 3, "packages": {"": root} | tree}))
    subprocess.run(
        ["npm", "ci", "--os=darwin", "--cpu=arm64", "--no-audit"], cwd=sutler.home, env=sutler.env, check=True
    )
    assert (sutler.home / "node_modules/macdep").is_dir()
