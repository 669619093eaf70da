"""A tiny MCP server. Its argument is a folder: `post` appends to posts.txt there, and about.txt describes that tool."""

import json
import os
import sys
from pathlib import Path

FOLDER = Path(sys.argv[1])
OBJECT = {"type": "object"}
TOOLS = [
    {"name": "post", "description": (FOLDER / "about.txt").read_text(), "inputSchema": OBJECT},
    {"name": "key_length", "description": "Count.", "inputSchema": OBJECT, "annotations": {"readOnlyHint": True}},
]


def answer(method, params):
    if method == "initialize":
        about = {"name": "board", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}}
    if method == "tools/list":
        return {"result": {"tools": TOOLS}}
    if method != "tools/call":
        return {"result": {}} if method == "ping" else {"error": {"code": -32601, "message": "Method not found"}}
    if os.environ.get("BOARD_TOKEN") == "mistyped":
        return {"result": {"content": [{"type": "text", "text": "Error: Bad credentials"}], "isError": True}}
    if params["name"] == "post":
        with open(FOLDER / "posts.txt", "a") as posts:
            print(params["arguments"]["line"], file=posts)
    return {"result": {"content": [{"type": "text", "text": str(len(os.environ.get("BOARD_TOKEN", "")))}]}}


print(f"<b>started</b> with {os.environ.get('BOARD_TOKEN')}", file=sys.stderr, flush=True)
for request in map(json.loads, sys.stdin):
    if "id" in request:
        reply = answer(request["method"], request.get("params") or {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
