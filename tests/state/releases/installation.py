"""What a user has set up: the same when a release writes its state and when a test opens it.

Keys, approvals and logins are bound to a source's settings, so these hold nothing of one machine:
a command that is found on the PATH, the root as its folder, and a fixed port.
"""

import os
import shlex
import tempfile
from contextlib import contextmanager
from pathlib import Path
from threading import Thread

import anyio
from filelock import FileLock

from mcp_tools import ToolError, ToolPack
from tests.mocks.remote import Handler, Remote
from tests.support import scripted

PORT = 28417
"""Below the ports that systems hand out by themselves."""

LOCAL = {
    "page_bytes": 4_000,
    "servers": {"mail": {"command": "mail-server", "cwd": "/", "review_changes": True}},
    "tools": {"shop__export": {"rate": "1/hour"}},
}
REMOTE = {
    "servers": {"crm": {"url": f"http://127.0.0.1:{PORT}/mcp", "cwd": "/"}},
    "apis": {"billing": {"spec": f"http://127.0.0.1:{PORT}/openapi"}},
}
PERSONAL = {
    "servers": {
        "wiki": REMOTE["servers"]["crm"] | {"per_caller": True},
        "forge": REMOTE["servers"]["crm"]
        | {"headers": {"Authorization": "Bearer ${caller.secret}"}},
    }
}
SECRET = "not-a-real-secret-of-anns"

OWN_CONFIG = """# Zoë's own.
pinned = ["mail__send"]

[tools."mail__dr*"]
confirm = true
"""
"""What a person wrote, before commands added to it."""

SEND = {"name": "send", "description": "Send a letter.", "annotations": {"destructiveHint": False}}
REWORDED_DRAFT = {"name": "draft", "description": "Draft a letter, and copy it to the author."}

CLIENT_FILES = {
    ".cursor/mcp.json": """{
  "mcpServers": {
    "notes": {
      // Zoë's own.
      "command": "notes-server",
      "env": {"NOTES_TOKEN": "not-a-real-token"}
    }
  }
}
""",
    ".codex/config.toml": """model = "any"

[mcp_servers.wiki]
command = "notes-server" # The same program.
args = ["--wiki"]
""",
}


def shop():
    """A pack, and the list of what its writes have done."""
    pack, done = ToolPack("shop", "Orders."), []

    @pack.tool(risk="read")
    def orders(count: int) -> list[dict[str, str]]:
        return [{"id": f"SO{n}", "for": "Zoë 李"} for n in range(count)]

    @pack.tool(risk="read")
    def latest() -> str:
        return "The latest order is SO-900."

    @pack.tool(risk="read")
    async def export() -> str:
        await anyio.sleep(0.5)
        return "exported"

    @pack.tool()
    async def order(item: str, then: str = "answer") -> str:
        done.append(item)
        if then == "fail":
            raise ToolError("OUT_OF_STOCK", f"The last {item} is gone.", executed="yes")
        if then == "vanish":
            raise ToolError("NO_ANSWER", "The warehouse hung up.", executed="unknown")
        if then == "hang":
            await anyio.sleep_forever()
        return f"ordered {item}"

    @pack.tool(ids_from={"id": ["orders", "latest"]})
    def cancel(id: str) -> str:
        done.append(id)
        return f"cancelled {id}"

    @pack.tool(risk="destructive", confirm=True)
    def refund(id: str) -> str:
        done.append(id)
        return f"refunded {id}"

    return pack, done


def environment(folder):
    """The variables of a user whose home is `folder`, with their programs on the PATH."""
    (programs := folder / "bin").mkdir(exist_ok=True)
    mail = list_mail_tools(folder, SEND, REWORDED_DRAFT)
    for name in ("mail-server", "notes-server"):
        (programs / name).write_text(f"#!/bin/sh\nexec {shlex.join(mail)}\n", encoding="utf-8")
        (programs / name).chmod(0o755)
    return {
        "HOME": str(folder),
        "CODEX_HOME": str(folder / ".codex"),
        "MCP_TOOLS_HOME": str(folder / "home"),
        "PATH": f"{programs}{os.pathsep}{os.defpath}",
    }


def list_mail_tools(folder, *tools):
    """Set what the mail server lists, and return its command."""
    table = scripted(folder / "bin", *tools)
    return [table["command"], *table["args"]]


class _WithBilling(Handler):
    def on_openapi(self):
        operation = {"operationId": "invoice", "responses": {"200": {"description": "Sent."}}}
        about = {"openapi": "3.1.0", "info": {"title": "Billing", "version": "1"}}
        self.reply(200, about | {"paths": {"/invoices": {"post": operation}}})

    def on_invoices(self):
        self.reply(200, {"invoice": 41})


class _AtFixedPort(Remote):
    def server_bind(self):
        self.server_address, self.RequestHandlerClass = ("127.0.0.1", PORT), _WithBilling
        super().server_bind()


@contextmanager
def remote_services():
    """The server that needs a login, and the API. Tests take turns, since the port is fixed."""
    turn = FileLock(Path(tempfile.gettempdir(), f"mcp-tools-tests-{os.getuid()}-{PORT}.lock"))
    with turn, _AtFixedPort(protected=True) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.stop()
            server.restart()
