"""SIGKILL at seeded random moments. After each one, a new Sutler must have all that the killed one acknowledged.

A moment is drawn from the time that the operation took lately, and a little more. An operation that is acknowledged
first is killed at once. One that was cut short is repeated in its next turn, so it also meets its own remains.
"""

import contextlib
import json
import os
import pty
import random
import select
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import wait
from pathlib import Path

from bench.stage import answer_of, left_behind, pay, release_of, sources, tool
from tests.support.children import added
from tests.support.scratch import SUTLER, text

OPERATIONS = ("add", "update", "write", "approve", "spend", "sync")
OVERSHOOT = 1.25
PATIENCE_SECONDS = 120


class Kills:
    """Each operation is a generator: it acts on a host, yields once a Sutler is dead, and checks with the next host."""

    def __init__(self, stage, seed):
        self.stage, self.sutler = stage, stage.sutler
        self.kills, self.acknowledged, self.unrun = Counter(), Counter(), 0
        self._random = random.Random(seed)
        self._usual = {}  # seconds, by operation
        self._packages = {"moving": 1}  # the least release that each must have
        self._tools = {}
        self._entries = self._writes = 0
        self._newest = 1
        self._adding = None

    def run(self, count):
        host = self.sutler.serve()
        self.stage.add_bank(host)
        added(host, **self.stage.publish("moving"))
        for _ in range(count * 3):  # a command can end before the signal reaches it
            if self.kills.total() == count:
                break
            operation = getattr(self, f"_{min(OPERATIONS, key=self.kills.__getitem__)}")(host)
            next(operation)
            assert not (left := left_behind()), left
            host = self.sutler.serve()
            with contextlib.suppress(StopIteration):
                operation.send(host)
            self._check_all(host)
            if self.kills.total() % 20 == 19:
                print(f"{self.kills.total()} of {count} kills", file=sys.stderr)
        assert self.kills.total() == count
        self._finish(host)

    def _add(self, host):
        self._adding = self._adding or self.stage.publish(f"package{len(self._packages)}")
        acknowledged = self._kill_call("add", host, "capability_add", self._adding)
        host = yield
        if acknowledged or self._adding["alias"] in sources(host):
            assert release_of(host, self._adding["alias"]) == 1
            self._packages[self._adding["alias"]], self._adding = 1, None

    def _update(self, host):
        host.close()
        if self._packages["moving"] == self._newest:
            self._newest += 1
            self.stage.publish("moving", self._newest)
        acknowledged = self._kill_command("update", "moving")
        host = yield
        release = release_of(host, "moving")
        assert release == self._newest or (not acknowledged and release == self._packages["moving"])
        self._packages["moving"] = release

    def _write(self, host):
        self._writes += 1
        name = f"tool{self._writes % 3}"
        acknowledged = self._kill_call("write", host, "capability_write", tool(name, self._writes))
        host = yield
        if acknowledged or name in _written(host):
            value = answer_of(host, f"written.{name}")
            assert value == self._writes or (not acknowledged and value == self._tools[name])
            self._tools[name] = value

    def _approve(self, host):
        reference, before = pay(host), self.stage.payments()
        host.close()
        acknowledged = self._kill_approval(reference)
        host = yield
        waiting = pay(host)
        assert waiting is None or (not acknowledged and waiting == reference)
        assert pay(host)
        assert self.stage.payments() == before + (waiting is None)

    def _spend(self, host):
        self.sutler.approve(reference := pay(host))
        before = self.stage.payments()
        acknowledged = self._kill_call("spend", host, "capability_invoke", {"name": "bank.write"})
        host = yield
        ran, waiting = self.stage.payments() - before, pay(host)
        assert ran or not acknowledged
        assert waiting != reference
        assert pay(host)
        assert self.stage.payments() - before == ran + (waiting is None) <= 1
        self.unrun += self.stage.payments() == before

    def _sync(self, host):
        host.close()
        if self._entries == len(self.stage.registry.records):
            self.stage.publish_entries(60)
        with self.stage.registry_on():
            acknowledged = self._kill_command("sync", "--no-embed")
        host = yield
        assert host.answer("capability_search", query="flocks", where="registry")["status"] == "ok"
        with contextlib.closing(sqlite3.connect(self.sutler.state / "cache" / "registry-1.db")) as db:
            (entries,) = db.execute("SELECT count(*) FROM documents").fetchone()
        assert entries >= (len(self.stage.registry.records) if acknowledged else self._entries)
        self._entries = entries

    def _check_all(self, host):
        listed = sources(host)
        assert {alias: listed[alias]["version"] for alias in self._packages} == {
            alias: f"{release}.0" for alias, release in self._packages.items()
        }
        assert "bank" in listed
        assert self._tools.keys() <= _written(host)
        self.stage.check_database()

    def _finish(self, host):
        """What was cut short can be completed, and all that was acknowledged still runs."""
        if self._adding:
            added(host, **self._adding)
        assert {alias: release_of(host, alias) for alias in self._packages} == self._packages
        assert {name: answer_of(host, f"written.{name}") for name in self._tools} == self._tools
        assert self.sutler.json("update", "moving")["version"] == f"{self._newest}.0"
        assert self.stage.sync()["entries"] == len(self.stage.registry.records)
        assert self.sutler.audit()  # every line is whole

    def _kill(self, operation, process, is_done):
        """`is_done(seconds)` waits that long for the acknowledgement. An operation's first run only sets its time."""
        began, usual = time.monotonic(), self._usual.get(operation)
        if is_done(self._random.uniform(0, OVERSHOOT * usual) if usual else PATIENCE_SECONDS):
            self._usual[operation] = time.monotonic() - began
        else:
            self._usual[operation] *= 1.1  # in case the machine has become slower
        process.kill()
        killed = process.wait() == -signal.SIGKILL and bool(usual)
        self.kills[operation] += killed
        return killed

    def _kill_call(self, operation, host, name, arguments):
        _, answer = host.send("tools/call", {"name": name, "arguments": arguments})
        killed = self._kill(operation, host.proc, lambda seconds: bool(wait([answer], seconds).done))
        if acknowledged := not answer.exception(PATIENCE_SECONDS):
            assert not answer.result().get("isError"), text(answer.result())
        host.close()
        self.acknowledged[operation] += killed and acknowledged
        return acknowledged

    def _kill_command(self, verb, *words):
        """Its time runs from when it opens the state."""
        with self._start(verb, *words, "--json", stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while process.poll() is None and not _has_state_open(process.pid) and time.monotonic() < deadline:
                time.sleep(0.005)
            killed = self._kill(verb, process, lambda seconds: _has_output(process.stdout, seconds))
            if output := process.stdout.read():
                assert json.loads(output)["status"] == "ok", output
        self.acknowledged[verb] += killed and bool(output)
        return bool(output)

    def _kill_approval(self, reference):
        """Its time runs from when the owner types `y`."""
        master, slave = pty.openpty()
        ends = {"stdin": slave, "stderr": slave, "stdout": subprocess.PIPE, "bufsize": 0}
        with self._start("approve", reference, **ends) as process:
            shown = b""
            while b"[y" not in shown:
                assert _has_output(master, PATIENCE_SECONDS), shown
                shown += os.read(master, 65536)
            assert process.stdout.read(65536)  # the request, which was printed before the question
            os.write(master, b"y\n")
            killed = self._kill("approve", process, lambda seconds: _has_output(process.stdout, seconds))
            acknowledged = bool(process.stdout.read())
        os.close(master)
        os.close(slave)
        self.acknowledged["approve"] += killed and acknowledged
        return acknowledged

    def _start(self, *words, **ends):
        env = self.sutler.env | {"PYTHONUNBUFFERED": "1"}
        return subprocess.Popen([*SUTLER, *words], env=env, cwd=self.sutler.project, **ends)


def _written(host):
    listed = host.answer("capability_list", alias="written")["capabilities"]
    return {item["name"].removeprefix("written.") for item in listed}


def _has_output(pipe, seconds):
    return bool(select.select([pipe], [], [], seconds)[0])


def _has_state_open(pid):
    try:
        return any(os.readlink(link).endswith("state.db") for link in Path(f"/proc/{pid}/fd").iterdir())
    except OSError:
        return False


def report(stage, count, seed):
    kills = Kills(stage, seed)
    kills.run(count)
    print("| Killed during | Kills | Of them, just after the acknowledgement |\n|---|---|---|")
    for operation in OPERATIONS:
        print(f"| {operation} | {kills.kills[operation]} | {kills.acknowledged[operation]} |")
    print(f"Nothing was lost, spent twice or left running. Approvals spent on a call that never ran: {kills.unrun}.")
