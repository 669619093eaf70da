"""An MCP Registry on loopback that pages like the real one, and can stall, refuse and talk nonsense."""

import json
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

OFFICIAL = "io.modelcontextprotocol.registry/official"


def record(
    name, description="Does one thing well.", version="1.0.0", *, status="active", latest=True, at=None, **server
):
    at = at or "2026-01-01T00:00:00Z"
    meta = {"status": status, "isLatest": latest, "publishedAt": at, "updatedAt": at}
    return {
        "server": {"name": name, "description": description, "version": version, **server},
        "_meta": {OFFICIAL: meta},
    }


def npm(identifier, **more):
    """The `packages` of a record."""
    return [
        {"registryType": "npm", "identifier": identifier, "version": "1.0.0", "transport": {"type": "stdio"}, **more}
    ]


class Registry:
    """Each request for a page takes one item from `faults`: a status, "stall", "hang up", "garbage" or None."""

    def __init__(self, records=(), page_size=100):
        self.records = list(records)
        self.strays = []  # put on the first page, as they are
        self.page_size = page_size
        self.faults = []
        self.down = None  # a fault for every request
        self.requests = []  # (path, query)
        self.resume = threading.Event()  # ends every stall
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"registry": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.resume.set()
        self._server.shutdown()
        self._server.server_close()

    def pages(self):
        """The queries of the requests that a sync makes for pages."""
        return [query for path, query in self.requests if path == "/v0.1/servers" and "search" not in query]

    def publish(self, name, description, version, **more):
        for other in self._versions(name):
            other["_meta"][OFFICIAL]["isLatest"] = False
        self.records.append(record(name, description, version, at=_now(), **more))

    def set_status(self, name, version, status):
        """As in the real one, `isLatest` moves without a change to the other version's `updatedAt`."""
        versions = self._versions(name)
        for item in versions:
            if item["server"]["version"] == version:
                item["_meta"][OFFICIAL] |= {"status": status, "updatedAt": _now()}
        if left := [item for item in versions if item["_meta"][OFFICIAL]["status"] != "deleted"]:
            for item in versions:
                item["_meta"][OFFICIAL]["isLatest"] = item is left[-1]

    def answer(self, path, query):
        shows_deleted = "updated_since" in query or query.get("include_deleted") == "true"
        found = [item for item in self.records if shows_deleted or item["_meta"][OFFICIAL]["status"] != "deleted"]
        if path != "/v0.1/servers":
            name, _, version = map(unquote, path.removeprefix("/v0.1/servers/").partition("/versions/"))
            return next((item for item in found if item["server"]["name"] == name and _is(item, version)), None)
        found = [
            item
            for item in sorted(found, key=_place)
            if _is(item, query.get("version"))
            and query.get("search", "").lower() in item["server"]["name"].lower()
            and item["_meta"][OFFICIAL]["updatedAt"] > query.get("updated_since", "")
            and _place(item) > query.get("cursor", "")
        ]
        page = found[: min(self.page_size, int(query.get("limit", 30)))]
        more = {"nextCursor": _place(page[-1])} if len(found) > len(page) else {}
        return {"servers": ([] if "cursor" in query else self.strays) + page, "metadata": {"count": len(page), **more}}

    def _versions(self, name):
        return [item for item in self.records if item["server"]["name"] == name]


class _Handler(BaseHTTPRequestHandler):
    registry: Registry

    def do_GET(self):
        registry, url = self.registry, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        registry.requests.append((url.path, query))
        paging = url.path == "/v0.1/servers" and "search" not in query
        fault = registry.down or (registry.faults.pop(0) if paging and registry.faults else None)
        if fault == "stall":
            registry.resume.wait(120)
        elif fault == "hang up":
            return
        answer = registry.answer(url.path, query)
        body = b"<html>Sign in to the network</html>" if fault == "garbage" else json.dumps(answer).encode()
        try:
            self.send_response(fault if isinstance(fault, int) else 200 if answer else 404)
            if fault == 429:
                self.send_header("Retry-After", "1")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
        except ConnectionError:
            pass  # the client gave up

    def log_message(self, *_):
        pass


def _is(item, version):
    return item["_meta"][OFFICIAL]["isLatest"] if version == "latest" else version in (None, item["server"]["version"])


def _place(item):
    return f"{item['server']['name']}:{item['server']['version']}"


def _now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
