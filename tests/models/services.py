"""A loopback stand-in for all four model services. It records every request, and answers in the API that was used."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

KINDS = ("openai", "anthropic", "gemini", "ollama")
MODELS = ["alpha", "beta:7b", "gamma"]
SIGNATURE = "c2lnbmVk"


class Seen(NamedTuple):
    path: str
    headers: dict
    body: dict | None


class Services(ThreadingHTTPServer):
    """`pieces` and `calls` are the next reply; `answer`, as (status, headers, body), replaces any reply."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seen, self.pieces, self.calls, self.models = [], ["Hello ", "there, ", "世界"], [], MODELS
        self.answer = None
        self.greeting = "<html>A front page</html>"  # requests for it are not recorded
        self.events_sent = None  # the stream ends after this many
        self.gate = None  # an Event that the last events wait for
        self.hung_up = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def table(self, kind, **more):
        return {"kind": kind, "base_url": self.url + ("/v1" if kind == "openai" else ""), "model": "alpha", **more}


def halves(arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]


def openai(pieces, calls, streamed):
    finish = "tool_calls" if calls else "stop"
    usage = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
    head = {"id": "c", "created": 1, "model": "alpha", "object": "chat.completion" + (".chunk" if streamed else "")}

    def call(n, name, arguments):
        return {"id": f"call_{n}", "type": "function", "function": {"name": name, "arguments": arguments}}

    if not streamed:
        made = [call(n, name, "".join(halves(arguments))) for n, (name, arguments) in enumerate(calls)]
        message = {"role": "assistant", "content": "".join(pieces), "tool_calls": made or None}
        return head | {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage}
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in pieces)]
    deltas += [{"tool_calls": [{"index": n, **call(n, name, "")}]} for n, (name, _) in enumerate(calls)]
    for half in (0, 1):  # the calls' arguments arrive interleaved
        for n, (_, arguments) in enumerate(calls):
            deltas.append({"tool_calls": [{"index": n, "function": {"arguments": halves(arguments)[half]}}]})
    events = [head | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    last = head | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}
    return [*events, last, head | {"choices": [], "usage": usage}, "[DONE]"]


def anthropic(pieces, calls, streamed):
    stop, usage = {"stop_reason": "tool_use" if calls else "end_turn"}, {"input_tokens": 7, "output_tokens": 3}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "alpha", "content": [], "usage": usage}
    uses = [{"type": "tool_use", "id": f"call_{n}", "name": name, "input": a} for n, (name, a) in enumerate(calls)]
    if not streamed:
        return message | stop | {"content": [{"type": "text", "text": "".join(pieces)}, *uses]}
    blocks = [({"type": "text", "text": ""}, [{"type": "text_delta", "text": piece} for piece in pieces])]
    for use in uses:
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves(use["input"])]
        blocks.append((use | {"input": {}}, deltas))
    events = [{"type": "message_start", "message": message}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    return [*events, {"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]


def gemini(pieces, calls, streamed):
    parts = [{"text": piece} for piece in pieces]
    for n, (name, arguments) in enumerate(calls):
        signed = {} if n else {"thoughtSignature": SIGNATURE}
        parts.append({"functionCall": {"id": f"call_{n}", "name": name, "args": arguments}, **signed})

    def chunk(parts, **more):
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, **more}],
            "modelVersion": "alpha",
            "usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": 3, "totalTokenCount": 10},
        }

    if not streamed:
        return chunk(parts, finishReason="STOP")
    return [*(chunk([part]) for part in parts[:-1]), chunk(parts[-1:], finishReason="STOP")]


def ollama(pieces, calls, streamed):
    made = [{"id": f"call_{n}", "function": {"name": name, "arguments": a}} for n, (name, a) in enumerate(calls)]
    end = {"done": True, "done_reason": "stop", "prompt_eval_count": 7, "eval_count": 3}

    def line(**said):
        return {"model": "alpha", "message": {"role": "assistant", "content": ""} | said, "done": False}

    if not streamed:
        return line(content="".join(pieces), thinking="Hm.", tool_calls=made) | end
    said = [*(line(content=piece) for piece in pieces), *(line(tool_calls=[call]) for call in made)]
    return [line(thinking="Hm."), *said, line() | end]


def vector(text):
    return [len(text), 0.5]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/":
            return self.reply(200, {"Content-Type": "text/plain"}, self.server.greeting)
        return self.serve(None, self.listing)

    def do_POST(self):
        self.serve(json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.generation)

    def serve(self, body, make):
        self.server.seen.append(Seen(self.path, {name.lower(): value for name, value in self.headers.items()}, body))
        if self.server.answer:
            return self.reply(*self.server.answer)
        value = make(urlsplit(self.path).path, body)
        if isinstance(value, list):
            return self.stream(value)
        return self.reply(200, {}, value) if value else self.reply(404, {}, {"error": "no such path"})

    def listing(self, path, _):
        names, query = self.server.models, parse_qs(urlsplit(self.path).query)
        if path == "/api/tags":
            return {"models": [{"name": name} for name in names]}
        if path == "/v1beta/models":
            at = int(query.get("pageToken", [0])[0])
            more = {"nextPageToken": str(at + 2)} if names[at + 2 :] else {}
            return {"models": [{"name": f"models/{name}"} for name in names[at : at + 2]], **more}
        if path.startswith("/v1beta/models/"):
            return {"inputTokenLimit": 2048}
        if path == "/v1/models" and "anthropic-version" in self.headers:
            at = names.index(query["after_id"][0]) + 1 if "after_id" in query else 0
            page = names[at : at + 2]
            return {"data": [{"id": name} for name in page], "has_more": bool(names[at + 2 :]), "last_id": page[-1]}
        return {"data": [{"id": name} for name in names]} if path == "/v1/models" else None

    def generation(self, path, body):
        if path == "/v1/embeddings":
            return {"data": [{"index": n, "embedding": vector(text)} for n, text in enumerate(body["input"])][::-1]}
        if path == "/api/embed":
            return {"embeddings": [vector(text) for text in body["input"]]}
        if path.endswith(":countTokens"):
            return {"totalTokens": len(body["contents"][0]["parts"][0]["text"].split())}
        if path.endswith(":batchEmbedContents"):
            return {"embeddings": [{"values": vector(one["content"]["parts"][0]["text"])} for one in body["requests"]]}
        api = {"/v1/chat/completions": openai, "/v1/messages": anthropic, "/api/chat": ollama}.get(path)
        api = gemini if path.startswith("/v1beta/models/") else api
        return api and api(self.server.pieces, self.server.calls, body.get("stream") or ":stream" in path)

    def reply(self, status, headers, body):
        data = body.encode() if isinstance(body, str) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def stream(self, events):
        as_lines = self.path == "/api/chat"
        self.send_response(200)
        self.send_header("Content-Type", "application/x-ndjson" if as_lines else "text/event-stream")
        self.end_headers()
        try:
            for number, event in enumerate(events[: self.server.events_sent]):
                while number == 3 and self.server.gate and not self.server.gate.wait(0.02):
                    self.wfile.write(b"\n")  # fails once the client has hung up
                name = f"event: {event['type']}\n" if "type" in event else ""
                data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=not as_lines)
                self.wfile.write((f"{data}\n" if as_lines else f"{name}data: {data}\n\n").encode())
        except OSError:
            self.server.hung_up.set()

    def log_message(self, *_):
        pass
