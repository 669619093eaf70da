"""A tiny MCP server that starts only with the right two keys, and repeats a wrong one in its complaint."""

import json
import os
import sys

RIGHT = {"SHOP_API_KEY": "right-key-1234", "SHOP_TOKEN": "right-token-5678"}

if __name__ == "__main__":
    if absent := [name for name in RIGHT if name not in os.environ]:
        sys.exit(f"Missing required environment variables: {', '.join(absent)}")
    for name, value in RIGHT.items():
        if os.environ[name] != value:
            sys.exit(f"Error: the shop does not know {os.environ[name]}")
    about = {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "s", "version": "1"},
    }
    results = {"initialize": about, "tools/list": {"tools": [{"name": "sell", "inputSchema": {"type": "object"}}]}}
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            result = results.get(message["method"])
            reply = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
