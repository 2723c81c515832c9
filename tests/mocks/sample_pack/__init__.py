"""A pack that uses the whole pack API, to be run in the gateway's process and in its own."""

import asyncio
import math
import os
import sys
from datetime import date
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

from mcp.types import CallToolResult, ImageContent
from pydantic import BaseModel, SecretStr

from mcp_tools import Context, LocalPath, Roots, ToolError, ToolPack


class Settings(BaseModel):
    root: LocalPath
    word: SecretStr | None = None
    limits: dict[str, Any] = {}


HERE = Path(__file__).parent
pack = ToolPack(
    "sample", "A sample.", settings=Settings, skills=HERE / "skills", scripts=HERE / "scripts"
)
read = pack.tool(risk="read")
waits: list[str] = []
print("Noise on import.")


@read
def facts(ctx: Context) -> dict[str, Any]:
    print("Noise in a call.")
    word = ctx.settings.word and ctx.settings.word.get_secret_value()
    caller = [ctx.caller.id, ctx.caller.role]
    return {"root": ctx.settings.root, "word": word, "caller": caller, "all": ctx.wants_all}


@read
def limits(ctx: Context) -> str:
    return repr(ctx.settings.limits)


@read
def odd_name() -> CallToolResult:
    return CallToolResult(content=[], structured_content={"name": "caf\udce9"})


@pack.tool()
def extremes() -> CallToolResult:
    structured = {"name": "caf\udce9", "numbers": [math.inf, -math.inf, math.nan]}
    return CallToolResult(content=[], structured_content=structured)


@pack.tool()
def odd_places(most: float = math.inf, span: tuple[float, float] = (0, math.inf)) -> CallToolResult:
    odd = {"caf\udce9": most, "caf\udce8": span}  # noqa: F601 (they differ)
    picture = ImageContent(data="R0lGODlhAQABAAAAACw=", mime_type="image/gif", _meta=odd)
    return CallToolResult(content=[picture], structured_content=odd, _meta=odd)


@pack.tool()
def odd_value() -> dict[str, str]:
    return {"caf\udce9": "th\udce9"}


@read
def secret(ctx: Context) -> str:
    print("Logging in with", ctx.secret)
    return f"{len(ctx.secret)} {ctx.secret}"


@read
def file(ctx: Context, path: str) -> str:
    return Roots(ctx, [ctx.settings.root]).readable(path).read_text("utf-8")


@read
def echo(value: Any = None, day: date | None = None) -> dict[str, Any]:
    return {"value": value, "weekday": day and day.strftime("%A"), "price": Decimal("0.10")}


@read
def picture() -> ImageContent:
    return ImageContent(data="R0lGODlhAQABAAAAACw=", mime_type="image/gif")


@read
def fail(how: str) -> int:
    if how == "own":
        details = {"on": date(2026, 1, 2)}
        raise ToolError("LOCKED", "It is locked.", next="Wait.", executed="no", details=details)
    if how == "odd":
        raise ToolError("ODD", "No caf\udce9.", details={"caf\udce9": math.inf})
    if how == "exit":
        sys.exit(2)
    return {"lie": "many"}[how]


@read
async def relay(ctx: Context, name: str, arguments: dict | None = None, raw: bool = False) -> Any:
    await ctx.progress(Fraction(1), 2, "Calling.")
    return await ctx.call(name, arguments, raw=raw)


@pack.tool()
async def write_then_refuse(ctx: Context) -> None:
    await ctx.call("sample__write")
    raise ToolError("LOCKED", "It is locked.", executed="no")


@pack.tool()
def write() -> str:
    return "Written."


@pack.tool(risk="read", timeout=0.2)
async def wait() -> None:
    try:
        await asyncio.Event().wait()
    finally:
        waits.append("cancelled")


@read
def ended_waits() -> list[str]:
    return waits


@read
def process() -> dict[str, Any]:
    return {"pid": os.getpid(), "variables": list(os.environ)}


@pack.tool(risk="read", isolated=True)
def isolated_pid() -> int:
    return os.getpid()


@pack.tool()
def crash() -> None:
    os._exit(3)
