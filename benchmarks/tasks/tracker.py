"""A mock issue tracker on loopback, which pages its list as the large forges do."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from mcp_tools.tool import Json

_LARGEST_PAGE = 100


@contextmanager
def serving(issues: list[Json], document: Path) -> Iterator[None]:
    """Serve the issues, and write the API's OpenAPI document."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            query = dict(parse_qsl(urlsplit(self.path).query))
            page, size = int(query.get("page", 1)), int(query.get("per_page", 30))
            size = min(size, _LARGEST_PAGE)
            link = f'<{url}/issues?page={page + 1}&per_page={size}>; rel="next"'
            more = {"Link": link} if page * size < len(issues) else {}
            self._send(issues[(page - 1) * size : page * size], more)

        def do_PATCH(self) -> None:
            number = int(self.path.rpartition("/")[2])
            [issue] = (issue for issue in issues if issue["number"] == number)
            issue |= json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self._send(issue, {})

        def _send(self, value: object, headers: dict[str, str]) -> None:
            body = json.dumps(value, separators=(",", ":")).encode()
            self.send_response(200)
            for name, text in {"Content-Type": "application/json", **headers}.items():
                self.send_header(name, text)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        document.write_text(json.dumps(_document(url)), encoding="utf-8")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _document(url: str) -> Json:
    def number(name: str, place: str, **more: int) -> Json:
        schema = {"type": "integer", **more}
        return {"name": name, "in": place, "required": place == "path", "schema": schema}

    def content(schema: Json) -> Json:
        return {"description": "JSON.", "content": {"application/json": {"schema": schema}}}

    state = {"type": "object", "properties": {"state": {"enum": ["open", "closed"]}}}
    listing = {
        "operationId": "list_issues",
        "summary": "List the project's issues, up to 100 on a page.",
        "parameters": [number("page", "query"), number("per_page", "query", maximum=_LARGEST_PAGE)],
        "responses": {"200": content({"type": "array", "items": {"type": "object"}})},
    }
    update = {
        "operationId": "update_issue",
        "summary": "Close or reopen an issue.",
        "parameters": [number("number", "path")],
        "requestBody": content(state),
        "responses": {"200": content({"type": "object"})},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Issue tracker", "version": "1"},
        "servers": [{"url": url}],
        "paths": {"/issues": {"get": listing}, "/issues/{number}": {"patch": update}},
    }
