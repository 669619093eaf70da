"""A service on loopback that records each request, and small documents to describe it."""

import json
import threading
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

STRING = {"type": "string"}
STRINGS = {"type": "array", "items": STRING}
BINARY = {"type": "string", "format": "binary"}


class Service:
    """`replies[path]` is (status, headers, body), or a function of the request that gives one. The default is `{}`."""

    def __init__(self):
        self.requests, self.replies, self.closing = [], {}, threading.Event()
        service = self

        class Handler(BaseHTTPRequestHandler):
            def __getattr__(self, name):
                if name.startswith("do_"):
                    return self.answer
                raise AttributeError(name)

            def answer(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                request = SimpleNamespace(method=self.command, target=self.path, headers=self.headers, body=body)
                service.requests.append(request)
                reply = service.replies.get(self.path.partition("?")[0], (200, {}, {}))
                if (reply := reply(request) if callable(reply) else reply) is None:
                    return  # hang up
                status, headers, content = reply
                if not isinstance(content, bytes):
                    headers, content = {"Content-Type": "application/json"} | headers, json.dumps(content).encode()
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(content)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content if self.command != "HEAD" else b"")

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.port = self._server.server_port
        self.endpoint = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.endpoint}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def last(self):
        return self.requests[-1]

    def publish(self, document, path="/openapi.json"):
        self.replies[path] = 200, {}, document
        return self.url + path


def document(paths, server=None, version="3.0.3", **more):
    servers = {"servers": [{"url": server}]} if server else {}
    return {"openapi": version, "info": {"title": "Test", "version": "1"}, "paths": paths, **servers, **more}


def operation(*parameters, body=None, media="application/json", name="op", encoding=None, **more):
    content = {"requestBody": {"content": {media: {"schema": body, "encoding": encoding}}}} if body is not None else {}
    return {"operationId": name, "parameters": list(parameters), **content, **more}


def parameter(name, location="query", schema=STRING, **more):
    return {"name": name, "in": location, "schema": schema, **more}


def fields(**properties):
    return {"type": "object", "properties": properties}


def parts(request):
    """(name, file name, media type, content) of each part, as an independent parser reads them."""
    head = f"Content-Type: {request.headers['content-type']}\r\n\r\n".encode()
    return [
        (part.get_param("name", header="content-disposition"), part.get_filename(), part.get_content_type(), content)
        for part in message_from_bytes(head + request.body, policy=policy.HTTP).iter_parts()
        for content in [part.get_payload(decode=True)]
    ]
