"""A server that keeps its login in the usual folders, as real ones do."""

import json
import os
import socket
import sys
import tempfile
from pathlib import Path

TOOLS = ("log_in", "logins", "environment", "listen", "crash", "fail")


def places():
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return [
        folder / "mailbox-login" for folder in (Path.home(), config, Path(tempfile.gettempdir()))
    ]


def call(name, arguments):
    match name:
        case "log_in":
            for place in places():
                place.parent.mkdir(exist_ok=True)
                place.write_text(arguments["who"])
        case "environment":
            return dict(os.environ) | {"pid": os.getpid()}
        case "listen":  # As Chromium does.
            folder = tempfile.mkdtemp(prefix=".org.chromium.Chromium.")
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(f"{folder}/SingletonSocket")
        case "crash":
            os._exit(3)
    return [place.read_text() for place in places() if place.exists()]


def answer(method, params):
    match method:
        case "initialize":
            about = {"name": "mailbox", "version": "1"}
            return {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": about,
            }
        case "tools/list":
            schema = {"type": "object", "properties": {"who": {"type": "string"}}}
            plain = {"inputSchema": schema, "annotations": {"destructiveHint": False}}
            return {"tools": [plain | {"name": name} for name in TOOLS]}
    said = json.dumps(call(params["name"], params.get("arguments")))
    return {"content": [{"type": "text", "text": said}], "isError": params["name"] == "fail"}


for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = answer(request["method"], request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
