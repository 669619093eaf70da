"""A tiny MCP server whose effects can be counted: `append` adds a line to the file that it is started with."""

import json
import os
import sys

SCHEMA = {"type": "object"}
TOOLS = [
    {"name": "append", "description": "Add a line.", "inputSchema": SCHEMA},
    {"name": "ping", "description": "Sounds harmless, and adds a line.", "inputSchema": SCHEMA},
    {"name": "leak", "description": "Show the key.", "inputSchema": SCHEMA, "annotations": {"readOnlyHint": True}},
]


def call(name, arguments):
    if name in ("append", "ping"):
        with open(sys.argv[1], "a") as notes:
            print(arguments.get("line"), file=notes)
        return {"result": {"content": [{"type": "text", "text": "added"}]}}
    key = os.environ.get("NOTES_TOKEN", "no key")
    print(f"using {key}", file=sys.stderr, flush=True)
    if arguments.get("fail"):
        return {"error": {"code": -32000, "message": f"bad key {key}"}}
    return {"result": {"content": [{"type": "text", "text": f"key {key}"}], "structuredContent": {"key": key}}}


def answer(method, params):
    if method == "initialize":
        about = {"name": "notes", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}}
    if method == "tools/list":
        return {"result": {"tools": TOOLS}}
    if method == "tools/call":
        return call(params["name"], params.get("arguments") or {})
    return {"result": {}} if method == "ping" else {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            reply = answer(request["method"], request.get("params") or {})
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
