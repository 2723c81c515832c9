"""An upstream MCP server on the SDK. With a port as its argument it serves HTTP."""

import base64
import os
import sys
from pathlib import Path
from typing import Annotated

import anyio
from mcp import types
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Elicit, ElicitationResult, ListRoots, Resolve
from pydantic import BaseModel

READ = types.ToolAnnotations(read_only_hint=True)
WRITE = types.ToolAnnotations(destructive_hint=False)

server = MCPServer("mock", instructions="Count before you write.")
counter = iter(range(1, 10**9))


@server.tool(annotations=READ)
def echo(text: str) -> str:
    """Say the text back."""
    return text


@server.tool(annotations=READ)
def count() -> dict[str, int]:
    """Count the calls that this process has had."""
    return {"count": next(counter), "pid": os.getpid(), "parent": os.getppid()}


@server.tool(annotations=READ)
def environment() -> dict[str, str]:
    """Show the environment."""
    return dict(os.environ)


@server.tool(annotations=READ)
def meta(ctx: Context) -> dict[str, object]:
    """Show the request's _meta."""
    return ctx.request_context.params["_meta"]


@server.tool(annotations=READ)
def rows(total: int) -> dict[str, object]:
    """List test runs."""
    return {"suite": "all", "runs": [{"id": n, "ok": n != 1234} for n in range(total)]}


@server.tool(annotations=READ)
def picture(file: str) -> types.CallToolResult:
    """Show a picture."""
    image = types.ImageContent(
        data=base64.b64encode(Path(file).read_bytes()).decode(), mime_type="image/png"
    )
    return types.CallToolResult(
        content=[types.TextContent(text="A picture"), image], meta={"example.com/tag": 7}
    )


@server.tool(annotations=READ)
def refuse(reason: str) -> types.CallToolResult:
    """Fail."""
    return types.CallToolResult(content=[types.TextContent(text=reason)], is_error=True)


@server.tool(annotations=READ)
async def work(ctx: Context, cancelled: str = "") -> str:
    """Report progress. Given a file, wait until cancelled and then create it."""
    await ctx.report_progress(1, 2, "halfway")
    if cancelled:
        try:
            await anyio.sleep_forever()
        finally:
            Path(cancelled).touch()
    return "done"


@server.tool(annotations=WRITE)
async def append(file: str, then: str = "answer") -> str:
    """Append a line to a file, then answer, die or hang."""
    with Path(file).open("a") as stream:
        stream.write("effect\n")
    if then == "die":
        print("going down", file=sys.stderr, flush=True)
        os._exit(3)
    if then == "hang":
        await anyio.sleep_forever()
    return "appended"


class Name(BaseModel):
    name: str


def ask_name() -> Elicit[Name]:
    return Elicit("What is your name?", Name)


@server.tool(annotations=WRITE)
def greet(answer: Annotated[ElicitationResult[Name], Resolve(ask_name)]) -> str:
    """Ask the user's name."""
    return f"Hello, {answer.data.name}" if answer.action == "accept" else answer.action


def ask_roots() -> ListRoots:
    return ListRoots()


@server.tool(annotations=READ)
def roots(answer: Annotated[types.ListRootsResult, Resolve(ask_roots)]) -> str:
    """Show the client's roots."""
    return " ".join(str(root.uri) for root in answer.roots)


@server.tool(annotations=WRITE)
async def grow(ctx: Context) -> str:
    """Add a tool and a prompt."""
    server.add_tool(lambda: "new", name="sprout")
    server.prompt(name="sprout")(lambda: "new")
    await ctx.notify_tools_changed()
    await ctx.session.send_tool_list_changed()
    return "grown"


@server.prompt()
def review(code: str) -> str:
    return f"Review {code}"


@server.resource("notes://pid")
def pid() -> str:
    return str(os.getpid())


@server.resource("notes://by-id/{id}")
def note(id: str) -> str:
    return f"note {id}"


@server.completion()
async def complete(ref, argument, context):
    return types.Completion(values=[f"{ref.name} {argument.value}"])


@server.tool()
def unmarked() -> str:
    """Declare no risk."""
    return "ran"


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", port=int(sys.argv[1]))
    else:
        print("Welcome! This banner is not JSON.", flush=True)
        server.run()
