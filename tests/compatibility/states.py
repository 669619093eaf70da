"""State folders of released versions, kept as text. A kept one is never made again.

.venv/bin/python -m tests.compatibility.states     # at a release: adds releases/<version>/
"""

import contextlib
import json
import shlex
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path

from sutler import __version__
from tests.support.children import added
from tests.support.indexes import PYTHON_SERVER
from tests.support.scratch import Scratch

STATES = Path(__file__).with_name("releases")
PLACE = "/SCRATCH"  # stands for the folder that holds the home and the project
PYTHON = "/PYTHON"
KEPT = ("config.toml", "audit.jsonl", "packages", "tools", "skills")
PATHS = {"/sheep": {verb: {"operationId": name} for verb, name in (("get", "count"), ("post", "buy"))}}
API = json.dumps({"openapi": "3.0.3", "info": {"title": "Farm", "version": "1"}, "paths": PATHS})
YES = [("[y", "y")]


def live_in(sutler):
    """Use Sutler as an owner and an agent do. Returns the token."""
    sutler.env["SAMPLE_KEY"] = "not-a-real-key"
    sutler.state.mkdir()
    (sutler.state / "config.toml").write_text("mount_limit = 7\n")
    with sutler.serve() as host:
        added(host, shlex.join(["python3", "-c", f"{PYTHON_SERVER}\nserve()"]), "flock", access={})
        added(host, API, "farm", settings={"base_url": "https://farm.example"})
        code, examples = "def main(arguments):\n    return arguments['n'] * 2\n", [{"arguments": {"n": 1}, "expect": 2}]
        schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
        tool = {"name": "double", "description": "Double a number.", "input_schema": schema}
        assert host.answer("capability_write", **tool, code=code, examples=examples)["status"] == "ok"
        assert not host.invoke("written.double", {"n": 2}).get("isError")
    for words in (
        ("secret", "set", "flock", "FLOCK_KEY", "env:SAMPLE_KEY", "--connected"),
        ("rule", "add", "flock.state"),
        ("trigger", "add", "nightly", "--cron", "0 3 * * *"),
    ):
        done = sutler.on_terminal(*words, typed=YES)
        assert done.returncode == 0, done.stdout
    return sutler.json("token", "create", "ci", "--source", "written")["token"]


def keep(sutler, folder):
    token = live_in(sutler)
    with contextlib.closing(sqlite3.connect(sutler.state / "state.db")) as db:
        files = {"state.sql": "".join(_dump(db)), "token.txt": f"{token}\n"}
    for path in sorted(sutler.state.rglob("*")):
        if path.is_file() and (name := path.relative_to(sutler.state)).parts[0] in KEPT:
            files[name] = path.read_text()
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text.replace(str(sutler.folder), PLACE).replace(sys.executable, PYTHON))


def restore(folder, sutler):
    """Returns the token, which opens nothing but this state."""
    shutil.copytree(folder, sutler.state)
    for path in filter(Path.is_file, sutler.state.rglob("*")):
        path.write_text(path.read_text().replace(PLACE, str(sutler.folder)).replace(PYTHON, sys.executable))
    with contextlib.closing(sqlite3.connect(sutler.state / "state.db")) as db:
        db.executescript(f"BEGIN;\n{(sutler.state / 'state.sql').read_text()}COMMIT;")
    return (folder / "token.txt").read_text().strip()


def _dump(db):
    """Unlike `iterdump`, it writes blobs of JSON as text, so that they can be read and their paths replaced."""
    yield f"PRAGMA user_version = {db.execute('PRAGMA user_version').fetchone()[0]};\n"
    for kind, name, sql in db.execute("SELECT type, name, sql FROM sqlite_schema WHERE sql NOT NULL").fetchall():
        if name == "sqlite_sequence":  # SQLite fills it as the rows go in
            continue
        yield f"{sql};\n"
        for row in db.execute(f"SELECT * FROM {name}").fetchall() if kind == "table" else ():
            yield f"INSERT INTO {name} VALUES ({', '.join(_literal(db, value) for value in row)});\n"


def _literal(db, value):
    if isinstance(value, bytes) and value[:1] in (b"{", b"["):
        return f"CAST({_literal(db, value.decode())} AS BLOB)"
    return db.execute("SELECT quote(?)", (value,)).fetchone()[0]


if __name__ == "__main__":
    if (target := STATES / __version__).exists():
        sys.exit(f"{target} exists. Delete it only if that version was never released.")
    with tempfile.TemporaryDirectory() as scratch, (made := Scratch(Path(scratch).resolve())).cleanup:
        keep(made, target)
