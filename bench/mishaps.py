"""A full disk, a corrupt cache, and eight processes on one state folder."""

import contextlib
import json
import random
import shutil
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from bench.stage import answer_of, pay, release_of, sources, tool
from tests.support.children import added
from tests.support.scratch import fixture_command, text

DISK_MIB = 16
FREE_KIB = (0, 32, 128, 256, 512, 2048)
PROCESSES = 8
PATHS = {"/sheep": {"get": {"operationId": "count", "responses": {"200": {"description": "How many."}}}}}
API = json.dumps({"openapi": "3.0.3", "info": {"title": "Farm", "version": "1"}, "paths": PATHS})
DAMAGE = {
    "overwritten": lambda data, chance: chance.randbytes(len(data)),
    "holed": lambda data, chance: data[: len(data) // 3] + chance.randbytes(len(data) - len(data) // 3),
    "cut in half": lambda data, _: data[: len(data) // 2],
    "emptied": lambda *_: b"",
    "deleted": None,
}


@contextlib.contextmanager
def small_disk(folder):
    """The caller has a mount namespace of its own."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={DISK_MIB}m", "tmpfs", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextlib.contextmanager
def filled(folder, free_kib):
    disk = shutil.disk_usage(folder)
    assert disk.total == DISK_MIB << 20, "this is not the small disk"
    (ballast := folder / "ballast").write_bytes(bytes(max(0, disk.free - (free_kib << 10))))
    try:
        yield
    finally:
        ballast.unlink()


def full_disk(stage, quick):
    """A running source keeps answering. Any other step works, or names the disk. With room again, all of them work."""
    sutler, outcomes, unclear = stage.sutler, Counter(), []

    def note(step, answer):
        outcomes[answer["status"] if answer["status"] == "error" else "ok"] += 1
        if answer["status"] == "error" and not any(word in str(answer).lower() for word in ("disk", "space")):
            unclear.append((step, answer))
        return answer["status"] == "ok"

    def attempt(step, name, /, **arguments):
        try:
            return note(step, host.answer(name, **arguments))
        except Exception as error:
            unclear.append((step, repr(error)))

    def command(*words):
        done = sutler.run(*words, "--json")
        if "Traceback" in done.stderr or not done.stdout:
            return unclear.append((words, done.stderr[-600:]))
        return note(words, json.loads(done.stdout))

    with small_disk(sutler.home):
        host = sutler.serve()
        added(host, fixture_command(), "fx")
        assert "fx" in sources(host)
        stage.publish_entries(60)
        packages, tools = [], {}
        for free in FREE_KIB[: 1 if quick else None]:
            with filled(sutler.home, free):
                assert text(host.invoke("fx.echo", {"text": "still here"})) == "still here"
                handle = host.invoke("fx.big", {"n": 1 << 20})["_meta"]
                assert (
                    answer_of(host, "results.read", {"handle": next(iter(handle.values()))})["total_chars"] == 1 << 20
                )
                packages.append(stage.publish(f"package{free}"))
                if attempt("add a package", "capability_add", **packages[-1]):
                    assert packages[-1]["alias"] in sources(host)
                attempt(
                    "add a command", "capability_add", identifier=fixture_command("--tools", free), alias=f"c{free}"
                )
                attempt("add an API", "capability_add", **_api(f"api{free}"))
                if attempt("write", "capability_write", **tool(f"tool{free}", free)):
                    tools[f"tool{free}"] = free
                attempt("ask", "capability_invoke", name="fs.write", arguments={"path": f"{free}.txt", "content": "x"})
                attempt("search", "capability_search", query="return the text")
                assert "fx" in sources(host)
                with stage.registry_on():
                    command("sync", "--no-embed")
        host.close()
        with filled(sutler.home, 0):
            command("list")
        with sutler.serve() as host:
            assert text(host.invoke("fx.echo", {"text": "back"})) == "back"
            assert {name: answer_of(host, f"written.{name}") for name in tools} == tools
            for package in packages:
                assert release_of(host, added(host, **package)["alias"]) == 1
                assert host.answer("capability_remove", alias=package["alias"])["status"] == "ok"
            assert host.answer("capability_write", **tool("tool0", 0))["status"] == "ok"
        assert stage.sync()["entries"] == 60
        assert "tool0" in sutler.run("log").stdout
        stage.check_database()
    assert not unclear, "\n".join(map(str, unclear))
    print(f"Full disk: {outcomes['ok']} steps worked and {outcomes['error']} named the disk. Nothing was lost.")


def corrupt_cache(stage, quick):
    """Every file in cache/ is damaged. Nothing that was added may depend on it, and a sync must mend it."""
    sutler, chance = stage.sutler, random.Random(1)
    stage.publish_entries(60)
    stage.sync()
    with sutler.serve() as host:
        added(host, **stage.publish("package"))
        added(host, **_api("farm"))
        host.answer("capability_search", query="sheep")
    for name, damage in list(DAMAGE.items())[: 1 if quick else None]:
        for path in [path for path in (sutler.state / "cache").rglob("*") if path.is_file()]:
            data = path.read_bytes()
            path.unlink()  # it may be a hard link
            if damage:
                path.write_bytes(damage(data, chance))
        with sutler.serve() as host:
            assert release_of(host, "package") == 1, name
            assert "input_schema" in host.answer("capability_describe", name="farm.count"), name
            assert host.answer("capability_search", query="count sheep")["results"][0]["name"] == "farm.count", name
            added(host, **stage.publish(name.replace(" ", "")))
        assert stage.sync()["entries"] == 60, name
        print(f"Cache {name}: calls, search, add and sync worked.")


def crowd(stage, quick):
    """All start on a new folder at once, install one package, write a tool each, and race for single approvals."""
    sutler, package, races = stage.sutler, stage.publish("package"), 1 if quick else 10
    hosts = [sutler.serve(greet=False) for _ in range(PROCESSES)]

    def work(number, host):
        host.initialize(120)
        if number < 2 or not quick:
            added(host, **package | {"alias": f"package{number}"})
        added(host, **_api(f"farm{number}"))
        if not quick:
            assert host.answer("capability_write", **tool(f"tool{number}", number))["status"] == "ok"

    with ThreadPoolExecutor(PROCESSES) as pool:
        list(pool.map(work, range(PROCESSES), hosts))
        stage.add_bank(hosts[0])
        for race in range(races):
            (reference,) = set(pool.map(pay, hosts))
            sutler.approve(reference)
            assert list(pool.map(pay, hosts)).count(None) == 1
            assert stage.payments() == race + 1
    for number, host in enumerate(hosts):
        other = (number + 1) % PROCESSES
        assert {f"farm{each}" for each in range(PROCESSES)} <= sources(host).keys()
        if not quick:
            assert (release_of(host, f"package{other}"), answer_of(host, f"written.tool{other}")) == (1, other)
    assert len(list((sutler.state / "packages").glob("*-*"))) == 1
    assert len(sutler.audit("spend")) == races + 1
    stage.check_database()
    print(f"{PROCESSES} processes: one package, every change seen by all, one winner in each of {races} races.")


def _api(alias):
    """It is never called."""
    return {"identifier": API, "alias": alias, "settings": {"base_url": "https://farm.example"}}
