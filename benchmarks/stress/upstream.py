"""An upstream without the SDK, so that hundreds can start at once.

It takes a number of tools, and optionally a file in which each call writes its `entry` as a line.
Given an `EDITION` and a `TOKEN`, it answers with those: backwards, or the token would be masked.
"""

import json
import os
import sys
import time
from typing import Any


def _answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    if method == "initialize":
        info = {"name": "stress", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        schema = {"type": "object", "properties": {"entry": {"type": "string"}}}
        tool = {"inputSchema": schema, "annotations": {"destructiveHint": False}}
        return {"tools": [tool | {"name": f"tool{n}"} for n in range(int(sys.argv[1]))]}
    if entry := params.get("arguments", {}).get("entry", ""):
        with open(sys.argv[2], "a", encoding="utf-8") as ledger:  # noqa: PTH123 (a quick start)
            ledger.write(f"{entry}\n")
        time.sleep(0.005)  # Done but not yet answered: the worst moment to be killed.
    settings = "{EDITION} {TOKEN}".format_map(os.environ) if "EDITION" in os.environ else ""
    return {"content": [{"type": "text", "text": settings[::-1] or f"{entry}\n" * 5_000}]}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = _answer(request["method"], request.get("params") or {})
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
    if sys.argv[2:]:
        time.sleep(60)  # Like many a real server, it outlives its input.
