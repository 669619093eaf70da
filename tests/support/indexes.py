"""Small npm, Python and mcpb packages that a test builds, and a loopback index that serves them."""

import base64
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

# Each has one tool, `state`, which answers with the server's arguments and variables.
PYTHON_SERVER = """
import json, os, sys

def answer(message):
    state = json.dumps({"argv": sys.argv[1:], "env": dict(os.environ)})
    result = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "t"}},
        "tools/list": {"tools": [{"name": "state", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": state}]},
    }.get(message["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply})

def serve():
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            print(answer(message), flush=True)
"""
NODE_SERVER = """
require("readline").createInterface({input: process.stdin}).on("line", line => {
  const {id, method} = JSON.parse(line), state = JSON.stringify({argv: process.argv.slice(2), env: process.env});
  const result = {
    "initialize": {protocolVersion: "2025-11-25", capabilities: {tools: {}}, serverInfo: {name: "t"}},
    "tools/list": {tools: [{name: "state", inputSchema: {type: "object"}}]},
    "tools/call": {content: [{type: "text", text: state}]},
  }[method];
  const reply = result ? {result} : {error: {code: -32601, message: "no such method"}};
  if (id !== undefined) console.log(JSON.stringify({jsonrpc: "2.0", id, ...reply}));
});
"""


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def tarred(top, files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{top}/{name}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def wheel(name, version, files, metadata=(), scripts=None):
    stem = f"{name.replace('-', '_')}-{version}"
    head = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *metadata]
    points = "".join(f"{script} = {target}\n" for script, target in (scripts or {}).items())
    files = files | {
        f"{stem}.dist-info/METADATA": "\n".join(head) + "\n",
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{stem}.dist-info/entry_points.txt": f"[console_scripts]\n{points}",
    }
    record = "".join(f"{path},,\n" for path in [*files, f"{stem}.dist-info/RECORD"])
    return f"{stem}-py3-none-any.whl", zipped(files | {f"{stem}.dist-info/RECORD": record})


class Index:
    def __init__(self, token=""):
        """With a `token`, every request needs it: as a bearer token, or as the password of any user."""
        self.files = {}  # by path
        self.asked = []
        self.listed_once = ""  # a Python release, as NAME-VERSION, that is gone after its next listing
        self.open = threading.Event()  # while it is clear, downloads stall
        self.open.set()
        self._python = {}
        self._npm = {}
        index = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                index.asked.append(path := unquote(self.path))
                if path.startswith("/files/"):
                    index.open.wait(60)
                scheme, _, given = self.headers.get("Authorization", "").partition(" ")
                given = base64.b64decode(given).decode().partition(":")[2] if scheme == "Basic" else given
                refused = token and given != token
                kind, body = ("text/plain", b"") if refused else index._page(path)
                self.send_response(401 if refused else 404 if body is None else 200)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body or b"")))
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else body or b"")

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # an installer that was stopped halfway
        self.address = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.open.set()
        self._server.shutdown()
        self._server.server_close()

    def file(self, name, data):
        self.files[f"/files/{name}"] = data
        return f"http://{self.address}/files/{name}"

    def release(self, name, filename, data, day="2025-01-01"):
        about = {"filename": filename, "url": self.file(filename, data), "upload-time": f"{day}T12:00:00Z"}
        self._python.setdefault(name, []).append(about | {"hashes": {"sha256": hashlib.sha256(data).hexdigest()}})

    def library(self, name, version="1.0", code="", day="2025-01-01"):
        self.release(name, *wheel(name, version, {f"{name}.py": code}), day)

    def python(self, name, version="1.0", first="", metadata=(), script=None, files=None, main="serve()"):
        """A server that runs the code `first` before it serves."""
        module = name.replace("-", "_")
        files = {f"{module}.py": f"{PYTHON_SERVER}\n{first}\ndef main():\n    {main}\n"} | (files or {})
        self.release(name, *wheel(name, version, files, metadata, {script or name: f"{module}:main"}))

    def npm(self, name, version="1.0.0", first="", files=None, **more):
        manifest = {"name": name, "version": version, "bin": {name.rpartition("/")[2]: "cli.js"}} | more
        files = {"cli.js": f"#!/usr/bin/env node\n{first}\n{NODE_SERVER}", **(files or {})}
        data = tarred("package", files | {"package.json": json.dumps(manifest)})
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode()
        dist = {"tarball": self.file(f"{name}-{version}.tgz", data), "integrity": integrity}
        self._npm.setdefault(name, {})[version] = manifest | {"dist": dist}

    def _page(self, path):
        name = path.strip("/").rpartition("/")[2]
        if path.startswith("/simple/") and name in self._python:
            page = {"meta": {"api-version": "1.1"}, "name": name, "files": self._python[name]}
            if self.listed_once.startswith(f"{name}-"):
                self._python[name] = [one for one in page["files"] if not one["filename"].startswith(self.listed_once)]
                self.listed_once = ""
            return "application/vnd.pypi.simple.v1+json", json.dumps(page).encode()
        if path.startswith("/npm/") and (versions := self._npm.get(name := path.removeprefix("/npm/"))):
            page = {"name": name, "versions": versions, "dist-tags": {"latest": list(versions)[-1]}}
            return "application/json", json.dumps(page).encode()
        return "application/octet-stream", self.files.get(path)
