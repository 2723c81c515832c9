"""An upstream without the SDK, whose every answer a test can replace.

The tools `read` and `write` answer "ok". Given `raw`, they send that instead: bytes spelt in
Latin-1, in which ID stands for the request's id. Run as a script, it speaks stdio, and answers
each notification with an error, as many small servers do. `wayward()` speaks HTTP.
"""

import json
import secrets
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SCHEMA = {"type": "object", "additionalProperties": True}
TOOLS = [
    {"name": name, "inputSchema": SCHEMA, "annotations": hints}
    for name, hints in [("read", {"readOnlyHint": True}), ("write", {"destructiveHint": False})]
]
OK = {"content": [{"type": "text", "text": "ok"}]}
NO_METHOD = {"code": -32601, "message": "Method not found"}


class ProtocolError(Exception):
    """Raised by a handler, with the error object to send."""


class Answers:
    def __init__(self):
        self.capabilities = {"tools": {}}
        self.handlers = {
            "initialize": self.initialize,
            "ping": lambda _: {},
            "tools/list": lambda _: {"tools": TOOLS},
            "tools/call": lambda _: OK,
        }
        self.handled = []
        """The method and params of each request that got as far as its handler."""

    def initialize(self, params):
        about = {"serverInfo": {"name": "wayward", "version": "1"}}
        return about | {"capabilities": self.capabilities, "protocolVersion": "2025-11-25"}

    def count(self, method):
        return sum(seen == method for seen, _ in self.handled)

    def answer(self, request):
        params = request.get("params") or {}
        self.handled.append((request["method"], params))
        if raw := (params.get("arguments") or {}).get("raw"):
            return raw.replace("ID", json.dumps(request["id"])).encode("latin-1")
        try:
            if request["method"] not in self.handlers:
                raise ProtocolError(NO_METHOD)
            body = {"result": self.handlers[request["method"]](params)}
        except ProtocolError as error:
            body = {"error": error.args[0]}
        return json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}).encode()


class Wayward(Answers, ThreadingHTTPServer):
    """Its `style` is "json" or "events", both of Streamable HTTP, or the older "sse"."""

    def __init__(self, style):
        Answers.__init__(self)
        ThreadingHTTPServer.__init__(self, ("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        self.style = style
        self.sessions = {}
        self.no_session = (404, "Session not found")
        self.refusals = {}
        """For a method, the status and body that it is answered with. Status 0 hangs up."""
        self.wrong_post = (405, "")
        """What the older transport answers a POST to its stream's URL with. None opens one."""
        self.headers_seen = []
        self.closing = threading.Event()

    def speak_modern(self):
        about = {"supportedVersions": ["2026-07-28"], "capabilities": self.capabilities}
        fields = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        self.handlers["server/discover"] = lambda _: fields | about
        self.handlers["tools/list"] = lambda _: fields | {"tools": TOOLS}
        self.handlers["tools/call"] = lambda _: fields | OK


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body="", kind="text/plain", session=None):
        if not status:
            return
        if isinstance(body, dict):
            body, kind = json.dumps(body), "application/json"
        elif body[:1] == "<":
            kind = "text/html"
        self.send_response(status)
        self.send_header("Content-Type", kind)
        if session:
            self.send_header("Mcp-Session-Id", session)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else body.encode())

    def do_DELETE(self):
        self.reply(200)

    def do_GET(self):
        if self.server.style != "sse":
            return self.reply(405)
        self.server.sessions[session := secrets.token_hex()] = self.wfile
        self.reply(200, f"event: endpoint\ndata: /messages?{session}\n\n", "text/event-stream")
        return self.server.closing.wait()

    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.headers_seen.append(self.headers)
        session = self.headers.get("Mcp-Session-Id") or self.path.partition("?")[2]
        if server.style == "sse" and not session:
            return self.reply(*server.wrong_post) if server.wrong_post else self.do_GET()
        if session and session not in server.sessions:
            return self.reply(*server.no_session)
        if refusal := server.refusals.get(request.get("method")):
            return self.reply(*refusal)
        if "id" not in request or "method" not in request:
            return self.reply(202)
        with suppress(ConnectionError):
            return self.deliver(server.answer(request), request["method"], session)

    def deliver(self, message, method, session):
        server, event = self.server, b"data: " + message.replace(b"\n", b"\n\ndata: ") + b"\n\n"
        if server.style == "sse":
            server.sessions[session].write(event)
            return self.reply(202)
        if new := method == "initialize" and secrets.token_hex():
            server.sessions[new] = None
        if server.style == "json":
            return self.reply(200, message, "application/json", new)
        self.reply(200, event, "text/event-stream", new)
        return server.closing.wait()


@contextmanager
def wayward(style="json"):
    with Wayward(style) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


if __name__ == "__main__":
    answers = Answers()
    complaint = json.dumps({"jsonrpc": "2.0", "id": None, "error": NO_METHOD}).encode()
    for line in sys.stdin.buffer:
        request = json.loads(line)
        sys.stdout.buffer.write((answers.answer(request) if "id" in request else complaint) + b"\n")
        sys.stdout.flush()
