"""An upstream of the older protocol, without the SDK, so that it starts at once and can misbehave.

Its argument is a JSON file, read again for each request: {"tools": [...], "page_size": 2,
"stuck_cursor": true, "exit_on_probe": true, "starts": FILE, "crash": true, "wait": true,
"capabilities": FILE}.
A call returns its own name and arguments.
"""

import json
import os
import sys
import time
from pathlib import Path


def script():
    return json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def list_tools(params):
    tools = script()["tools"]
    start = 0 if script().get("stuck_cursor") else int(params.get("cursor") or 0)
    end = start + script().get("page_size", len(tools))
    return {"tools": tools[start:end]} | ({"nextCursor": str(end)} if end < len(tools) else {})


def call_tool(params):
    if params["name"] == "announce":
        send(method="notifications/tools/list_changed")
    sent = {"name": params["name"], "arguments": params.get("arguments")}
    return {"content": [{"type": "text", "text": script().get("text") or json.dumps(sent)}]}


def initialize(params):
    if file := script().get("capabilities"):
        Path(file).write_text(json.dumps(params["capabilities"]))
    return {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {"listChanged": True}},
        "serverInfo": {"name": "scripted", "version": "1"},
    }


HANDLERS = {"initialize": initialize, "tools/list": list_tools, "tools/call": call_tool}

if starts := script().get("starts"):
    with Path(starts).open("a") as file:
        print(os.getpid(), file=file)
if script().get("crash"):
    sys.exit("fatal: no licence")
while script().get("wait"):
    time.sleep(0.02)

for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" not in request:
        continue
    if handler := HANDLERS.get(request["method"]):
        send(id=request["id"], result=handler(request.get("params") or {}))
        if request.get("params", {}).get("name") == "announce_late":
            time.sleep(0.02)
            send(method="notifications/tools/list_changed")
    elif script().get("exit_on_probe"):
        sys.exit(1)
    else:
        send(id=request["id"], error={"code": -32601, "message": "Method not found"})
