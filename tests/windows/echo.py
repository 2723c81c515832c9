"""An upstream whose one tool tells how it was started.

With `--stubborn` it has a child, and neither of them ends when its input does.
"""

import json
import os
import subprocess
import sys
import time

started = {"arguments": sys.argv[1:], "path": os.environ["PATH"], "pids": [os.getpid()]}
if is_stubborn := "--stubborn" in sys.argv:
    started["pids"].append(
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid
    )

TOOL = {"name": "started", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "echo", "version": "1"},
    },
    "tools/list": {"tools": [TOOL]},
    "tools/call": {"content": [{"type": "text", "text": json.dumps(started)}]},
}

for request in map(json.loads, sys.stdin.buffer):
    if "id" in request:
        reply = {"error": {"code": -32601, "message": "Method not found"}}
        if request["method"] in RESULTS:
            reply = {"result": RESULTS[request["method"]]}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
if is_stubborn:
    time.sleep(600)
