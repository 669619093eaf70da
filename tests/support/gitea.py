"""A real Gitea on loopback, with an administrator and a token. It may send webhooks to loopback.

with running_gitea() as gitea:
    gitea.create_repository("notes")
    gitea.api("POST", f"/repos/{gitea.user}/notes/issues", {"title": "Hello"})
"""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import urllib.request
from pathlib import Path

from tests.support.programs import OWNER_ENV, conda
from tests.support.scratch import eventually, free_port

VERSION = "1.25.5"
NOBODY = 65534  # Gitea refuses to run as root
SETTINGS = """\
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
PATH = {folder}/gitea.db
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
[webhook]
ALLOWED_HOST_LIST = loopback
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""


class Gitea:
    user = "owner"
    password = "a-test-password-1"

    def __init__(self, port, token):
        self.port = port
        self.token = token
        self.url = f"http://127.0.0.1:{port}"
        self.swagger = f"{self.url}/swagger.v1.json"

    def api(self, method, path, body=None):
        """The JSON reply to a request under /api/v1, made as the administrator. Raises for an HTTP error."""
        headers = {"Authorization": f"token {self.token}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"{self.url}/api/v1{path}", data, headers, method=method)
        with _open(request) as reply:
            return json.loads(reply.read() or "null")

    def create_repository(self, name, **options):
        return self.api("POST", "/user/repos", {"name": name, **options})

    def is_up(self):
        try:
            with _open(f"{self.url}/api/healthz"):
                return True
        except OSError:
            return False


def _open(request):
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60)


@contextlib.contextmanager
def running_gitea():
    """Takes several seconds, so share it through a module-scoped fixture."""
    programs = conda("gitea", f"gitea={VERSION}")
    folder, port = Path(tempfile.mkdtemp(prefix="gitea-")), free_port()
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        settings = folder / "app.ini"
        settings.write_text(SETTINGS.format(folder=folder, port=port))
        options = {"cwd": folder, "env": {"HOME": str(folder), "PATH": f"{programs}:{OWNER_ENV['PATH']}"}}
        if os.geteuid() == 0:
            for path in (folder, settings):
                os.chown(path, NOBODY, NOBODY)
            options |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        command = [programs / "gitea", "--config", settings]

        def run(*words):
            done = subprocess.run([*command, *words], capture_output=True, text=True, timeout=120, **options)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        run("migrate")
        who = ["--username", Gitea.user]
        account = ["--password", Gitea.password, "--email", "owner@example.com", "--must-change-password=false"]
        run("admin", "user", "create", "--admin", *who, *account)
        token = run("admin", "user", "generate-access-token", *who, "--token-name", "tests", "--scopes", "all", "--raw")
        log = cleanup.enter_context(open(folder / "web.log", "wb"))
        server = subprocess.Popen([*command, "web"], stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options)
        cleanup.callback(server.wait)
        cleanup.callback(server.kill)
        gitea = Gitea(port, token.split()[-1])
        eventually(lambda: server.poll() is not None or gitea.is_up(), 120)
        assert server.poll() is None, (folder / "web.log").read_text()
        yield gitea
