"""A Sutler with a home, a state folder and a project of its own, driven as its users drive it."""

import contextlib
import json
import os
import pty
import select
import shlex
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from bench.wire import Wire
from sutler.files.text import write_atomically
from tests.support.preloaded import Forked
from tests.support.programs import OWNER_ENV, ROOT, TOOLS
from tests.support.sandboxes import SELF_TEST_NOTES

SUTLER = [sys.executable, "-m", "sutler"]
INSTALLER_SETTINGS = ("SSL_CERT", "NODE_EXTRA_CA", "UV_", "npm_config_", "HF_HUB_", "HF_ENDPOINT")


def installed(script):
    """One of this repository's test servers as an installed library, which any project may run without asking."""
    script = Path(script)
    if not any(script.is_relative_to(ROOT / folder) for folder in ("tests", "bench")):
        return script
    copy = Path(sysconfig.get_path("purelib"), "sutler_test_servers", script.name)
    if not copy.exists() or copy.read_bytes() != script.read_bytes():
        copy.parent.mkdir(exist_ok=True)
        write_atomically(copy, script.read_bytes(), 0o644, durable=False)
    return copy


FIXTURE = installed(ROOT / "bench" / "fixture_server.py")


def fixture_command(*flags, script=FIXTURE):
    """The identifier that adds the misbehaving test server."""
    return shlex.join([sys.executable, "-S", str(installed(script)), *map(str, flags)])


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(condition, seconds=30):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never became true"
        time.sleep(0.05)
    return value


def text(result):
    return result["content"][0]["text"]


class Host(Wire):
    """A raw MCP client of the 2025 generation."""

    def answer(self, tool, timeout=90, **arguments):
        """The JSON object in the result of one of the nine tools."""
        return json.loads(text(self.call(tool, arguments, timeout)))

    def invoke(self, name, arguments=None, **more):
        return self.call("capability_invoke", {"name": name, "arguments": arguments or {}, **more}, 90)

    def tool_names(self):
        return [tool["name"] for tool in self.list_tools()]


class Scratch:
    def __init__(self, folder: Path, *, preloaded=False):
        self.preloaded = preloaded
        self.folder = folder
        self.home = folder / "home"
        self.state = self.home / ".sutler"
        self.project = folder / "project"
        self.home.mkdir()
        self.project.mkdir()
        self.env = {
            "PATH": OWNER_ENV["PATH"],
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "COLUMNS": "160",
            "SUTLER_HOME": str(self.state),
            "SUTLER_REGISTRY_URL": "",
            "SUTLER_EMBEDDING_MODEL": "off",
            "SUTLER_SECRET_STORE": "file",
            "SUTLER_NOTIFY": "false",
        }
        self.cleanup = contextlib.ExitStack()

    @property
    def popen(self):
        """Python reads its own variables, and the locale, only when it starts."""
        is_usual = self.env.get("LANG") == "C.UTF-8" and not any(
            name.startswith(("PYTHON", "LC_", "TZ")) for name in self.env
        )
        can_fork = sys.platform == "linux"  # on macOS, system libraries abort in a forked process
        return Forked if self.preloaded and can_fork and is_usual else subprocess.Popen

    def skip_self_test(self):
        """As for a user who has run Sutler before: what the sandbox's self-test noted in an earlier test is there."""
        if SELF_TEST_NOTES and not self.state.exists():
            self.state.mkdir(0o700)
            (self.state / "cache").mkdir()
            for name, note in SELF_TEST_NOTES.items():
                (self.state / "cache" / name).write_bytes(note)

    def configure(self, **settings):
        """Settings for the processes that start from now on."""
        for name, value in settings.items():
            self.env[f"SUTLER_{name.upper()}"] = value if isinstance(value, str) else json.dumps(value)

    def allow_installs(self):
        """Lend the installers this machine's mirrors and certificates, and a download cache."""
        self.env |= {name: value for name, value in OWNER_ENV.items() if name.startswith(INSTALLER_SETTINGS)}
        self.env |= {"UV_CACHE_DIR": str(TOOLS / "uv-cache"), "npm_config_cache": str(TOOLS / "npm-cache")}
        for name, path in (("npm_config_userconfig", ".npmrc"), ("PYENV_ROOT", ".pyenv")):
            if (found := Path(OWNER_ENV.get("HOME", "/"), path)).exists():
                self.env.setdefault(name, OWNER_ENV.get(name, str(found)))

    def run(self, *words, input="", cwd=None, timeout=170):
        """A command with no terminal, as an agent's shell runs it."""
        argv = [*SUTLER, *map(str, words)]
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            process = self.popen(
                argv, env=self.env, cwd=cwd or self.project, stdin=subprocess.PIPE, stdout=out, stderr=err
            )
            try:
                with contextlib.suppress(BrokenPipeError), process.stdin:
                    process.stdin.write(input.encode())
                code = process.wait(timeout)
            finally:
                process.kill()
            out.seek(0), err.seek(0)
            return subprocess.CompletedProcess(argv, code, out.read(), err.read())

    def json(self, *words, **options):
        done = self.run(*words, "--json", **options)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def on_terminal(self, *words, typed=(), timeout=90):
        """A command on a terminal, as the owner runs it. `typed` is (text to wait for, line to type) pairs."""
        master, slave = pty.openpty()
        argv = [*SUTLER, *map(str, words)]
        ends = {"stdin": slave, "stdout": slave, "stderr": slave, "start_new_session": True}
        process = self.popen(argv, env=self.env | {"NO_COLOR": "1", "TERM": "dumb"}, cwd=self.project, **ends)
        os.close(slave)
        screen, seen, typed, deadline = b"", 0, list(typed), time.monotonic() + timeout
        try:
            with contextlib.suppress(OSError):  # how a closed terminal ends
                while select.select([master], [], [], max(0, deadline - time.monotonic()))[0]:
                    if not (piece := os.read(master, 65536)):
                        break
                    screen += piece
                    if typed and typed[0][0].encode() in screen[seen:]:
                        seen = len(screen)
                        os.write(master, typed.pop(0)[1].encode() + b"\n")
            return subprocess.CompletedProcess(argv, process.wait(10), screen.decode(errors="replace"))
        except subprocess.TimeoutExpired:
            raise AssertionError(f"{words} is still waiting:\n{screen.decode(errors='replace')}") from None
        finally:
            process.kill()
            os.close(master)

    def approve(self, reference, *flags):
        done = self.on_terminal("approve", reference, *flags, typed=[("[y", "y")])
        assert done.returncode == 0, done.stdout
        return done.stdout

    def serve(self, *flags, cwd=None, greet=True):
        self.skip_self_test()
        log = self.cleanup.enter_context(open(self.folder / "serve.log", "ab"))  # noqa: SIM115
        host = Host(
            [*SUTLER, "serve", *map(str, flags)], env=self.env, cwd=cwd or self.project, stderr=log, popen=self.popen
        )
        self.cleanup.enter_context(host)
        if greet:
            host.initialize()
        return host

    def audit(self, event=None):
        records = map(json.loads, (self.state / "audit.jsonl").read_text().splitlines())
        return [record for record in records if event in (None, record["event"])]
