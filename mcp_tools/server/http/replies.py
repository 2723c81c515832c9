"""How the guards refuse a request."""

import math

from mcp import types
from starlette.responses import JSONResponse


def refusal(status: int, message: str, *, retry_after: float | None = None) -> JSONResponse:
    """An HTTP error with a JSON-RPC body, since clients show no other."""
    headers = {} if retry_after is None else {"retry-after": str(math.ceil(retry_after))}
    code = types.INTERNAL_ERROR if status >= 500 else types.INVALID_REQUEST
    body = {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}}
    return JSONResponse(body, status, headers)
