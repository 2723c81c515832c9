"""An upstream of either era, without the SDK, that answers with the very bytes it is told to.

Its tools take the `result` (or `error`) as JSON text, in which PAD becomes `pad` letters, and
`id_last`, which puts the id where the TypeScript SDK does. Run as a script, it speaks stdio.
`served()` speaks HTTP, in the way that the path names, and is also an API at /file.
"""

import gzip
import json
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SCHEMA = {"type": "object", "additionalProperties": True}
TOOLS = [
    {"name": name, "inputSchema": SCHEMA, "annotations": hints}
    for name, hints in [("say", {"readOnlyHint": True}), ("write", {"destructiveHint": False})]
]
ABOUT = {"capabilities": {"tools": {}}, "serverInfo": {"name": "verbatim", "version": "1"}}


def answer(request):
    params = request.get("params") or {}
    told = params.get("arguments") or {}
    if request["method"] != "tools/call":
        result = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", "tools": TOOLS}
        result |= ABOUT | {"supportedVersions": ["2026-07-28"]}
        result["protocolVersion"] = params.get("protocolVersion")
        body = f'"result":{json.dumps(result)}'
    elif "error" in told:
        body = f'"error":{told["error"]}'
    else:
        body = '"result":{"resultType":"complete",' + told["result"][1:]
    body = body.encode().replace(b"PAD", b"x" * told.get("pad", 0))
    envelope = f'"jsonrpc":"2.0","id":{json.dumps(request["id"])}'.encode()
    return b"{%b,%b}" % ((body, envelope) if told.get("id_last") else (envelope, body))


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def start(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def do_GET(self):
        if self.path == "/file":
            self.start(200, **self.server.file_headers)
            with suppress(ConnectionError):
                self.wfile.write(self.server.file)
        elif self.path == "/sse":
            self.server.stream = self.wfile
            self.start(200, content_type="text/event-stream")
            self.wfile.write(b"event: endpoint\ndata: /messages\n\n")
            self.server.closing.wait()
        else:
            self.start(405)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls += request.get("method") == "tools/call"
        if "id" not in request or self.path == "/messages":
            self.start(202, content_length=0)
        if "id" in request:
            with suppress(ConnectionError):
                self.deliver(answer(request))

    def deliver(self, message):
        match self.path:
            case "/messages":
                self.server.stream.write(b"data: %b\n\n" % message)
                return
            case "/events":
                self.start(200, content_type="text/event-stream")
                message = b": hello\r\n\r\ndata: {\r\ndata:%b\r\n\r\n" % message[1:]
            case "/json":
                self.start(200, content_type="application/json", content_length=len(message))
            case "/gzip":
                self.start(200, content_type="application/json", content_encoding="gzip")
                message = gzip.compress(message, 1)
        self.wfile.write(message)


@contextmanager
def served():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.calls, server.closing = 0, threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        if "id" in (request := json.loads(line)):
            sys.stdout.buffer.write(answer(request) + b"\n")
            sys.stdout.flush()
