"""Runs one script, and says how it ended."""

import ast
import asyncio
import builtins
import gc
import inspect
import io
import linecache
import random
import sys
import time
import traceback
import warnings
from collections.abc import Iterator
from importlib import import_module
from types import CodeType, ModuleType
from typing import Any

from mcp_tools.common.exact_json import loads
from mcp_tools.scripts.guest import calls, library
from mcp_tools.scripts.guest.calls import FILE, MistakeError, ToolError, output, requests
from mcp_tools.scripts.guest.values import sendable, to_json, to_result

_IMPORTED = "ast asyncio collections csv datetime io itertools json math re"
_VALUE = "__value__"

_script = ModuleType("__main__")
_names = vars(_script)
_FIRST_NAMES = {
    **_names,
    **{name: import_module(name) for name in _IMPORTED.split()},
    "call": calls.call,
    "result": calls.result,
    "exit": sys.exit,
    _VALUE: None,
}
_loop = calls.Loop()
_seed = random.seed


class WitWorld:
    """What the sandbox exports, under the name that componentize-py looks for."""

    def run(self, script: str, arguments: str, seed: str) -> list[str]:
        random.seed = _seed
        random.seed(seed)
        _names.update(_FIRST_NAMES)
        sys.set_coroutine_origin_tracking_depth(2)
        try:
            fields, value = _result_of(script, arguments)
        except BaseException as error:
            fields, value = {"failure": _failure(error)}, ""
        output.flush()
        return [to_json(fields), value]


def _result_of(script: str, arguments: str) -> tuple[dict[str, Any], str]:
    tree = ast.parse(script, FILE)
    linecache.cache[FILE] = (len(script), None, script.splitlines(keepends=True), FILE)
    last_line = tree.body[-1].lineno if tree.body else None
    value = _evaluate(_compile(tree), arguments)
    try:
        fields, text = to_result(value)
    except (TypeError, ValueError) as error:
        raise MistakeError(f"The script's result cannot be sent: {error}", last_line) from None
    calls.require_awaited(text)
    # Dropping what the script holds shows any coroutine, or failed task, that it never awaited.
    del value
    _names.clear()
    gc.collect()
    if requests.mistake:
        raise requests.mistake
    return fields | {"unfinished_tasks": requests.unfinished_tasks}, text


def _evaluate(code: CodeType, arguments: str) -> Any:
    _report_new_lines(code)
    try:
        if code.co_flags & inspect.CO_COROUTINE:
            _loop.run_until_complete(eval(code, _names))
        else:
            exec(code, _names)
        if arguments:
            _names[_VALUE] = None
            _names[_VALUE] = _call_main(loads(arguments))
    except SystemExit as stop:
        if stop.code:
            raise
    _loop.require_finished()
    return _names.get(_VALUE)


def _call_main(arguments: dict[str, Any]) -> Any:
    value = _names["main"](**arguments)
    if inspect.iscoroutine(value):
        return _loop.run_until_complete(value)
    return value


def _compile(tree: ast.Module) -> CodeType:
    """Code that leaves the script's value in `_VALUE`."""
    _keep_last_value(tree.body)
    if any(isinstance(node, ast.Return) for node in _top_level(tree)):
        tree = _as_function(tree)
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    code: CodeType = compile(tree, FILE, "exec", flags, dont_inherit=True)
    return code


def _keep_last_value(body: list[ast.stmt]) -> None:
    """Also assign the last expression or assignment to `_VALUE`, in whichever branch it runs."""
    if not body:
        return
    last = body[-1]
    match last:
        case ast.Expr(value):
            body[-1] = _assignment(value, last)
        case ast.Assign(targets):
            targets.append(ast.copy_location(ast.Name(_VALUE, ast.Store()), last))
        case ast.AnnAssign(ast.Name(name), value=ast.expr()) | ast.AugAssign(ast.Name(name)):
            body.append(_assignment(ast.copy_location(ast.Name(name, ast.Load()), last), last))
        case ast.If():
            _keep_last_value(last.body)
            _keep_last_value(last.orelse)
        case ast.Try():
            for branch in (last.orelse or last.body, *(handler.body for handler in last.handlers)):
                _keep_last_value(branch)


def _assignment(value: ast.expr, place: ast.stmt) -> ast.stmt:
    target = ast.copy_location(ast.Name(_VALUE, ast.Store()), place)
    return ast.copy_location(ast.Assign([target], value), place)


def _top_level(node: ast.AST) -> Iterator[ast.AST]:
    """The statements that are in no function."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr | ast.FunctionDef | ast.AsyncFunctionDef):
            yield child
            yield from _top_level(child)


def _as_function(tree: ast.Module) -> ast.Module:
    """Wrap the script in a function, since models often end one with `return`."""
    nodes = list(ast.walk(tree))
    shared = {_VALUE}.union(*(node.names for node in nodes if isinstance(node, ast.Global)))
    used = {node.id for node in nodes if isinstance(node, ast.Name)} - shared - {"__debug__"}
    # As in a module, `sum = sum(rows)` must find the name's first value.
    given = ", ".join(f"{name}={name}" for name in used & {*_names, *vars(builtins)})
    wrapper: Any = ast.parse(
        f"async def script({given}): global {', '.join(shared)}; return {_VALUE}\n"
        f"{_VALUE} = await script()"
    )
    wrapper.body[0].body[1:1] = tree.body
    module: ast.Module = wrapper
    return module


def _report_new_lines(code: CodeType) -> None:
    """Tell the host of each line as it first runs. It cannot ask once it has stopped the script."""
    _monitoring.set_local_events(0, code, _monitoring.events.LINE)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            _report_new_lines(constant)


def _on_line(code: CodeType, line: int) -> object:
    output.flush(line)
    return _monitoring.DISABLE


def _failure(error: BaseException) -> dict[str, Any]:
    """The fields of a `Failure`."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == FILE]
    line = lines[-1] if lines else None
    match error:
        case ToolError():
            return {"request": error.request}
        case MistakeError():
            return {"message": str(error), "line": error.line}
        case MemoryError():
            return {"is_out_of_memory": True, "line": line}
        case SyntaxError() if error.filename == FILE:
            return {"message": f"{type(error).__name__}: {error.msg}", "line": error.lineno}
    # It has what Python adds, such as "Did you mean: 'rows'?".
    described = traceback.TracebackException.from_exception(error, limit=0)
    message = "".join(described.format_exception_only()).strip()[:10_000]
    return {"message": sendable(message), "line": line}


def _prepare() -> None:
    """Put in place what every script starts with. It runs once, as the image is built."""
    library.prepare()
    sys.modules["__main__"] = _script
    sys.stdout = sys.stderr = output
    sys.stdin = io.StringIO()
    time.sleep = calls.sleep  # type: ignore[assignment]
    asyncio.run = calls.run  # type: ignore[assignment, unused-ignore]
    asyncio.new_event_loop = asyncio.events.new_event_loop = calls.Loop
    asyncio.set_event_loop(_loop)
    warnings.simplefilter("ignore")
    warnings._warn_unawaited_coroutine = calls.note_not_awaited  # type: ignore[attr-defined]
    _monitoring.use_tool_id(0, "lines")
    _monitoring.register_callback(0, _monitoring.events.LINE, _on_line)
    # componentize-py calls this before each run, which would fetch 2,496 bytes from the host.
    random.seed = lambda: None  # type: ignore[assignment, misc]
    _compile(ast.parse("await call()"))  # The compiler sets up its types when it is first used.
    gc.collect()
    gc.freeze()
    gc.set_threshold(100_000)  # Scripts build large lists of rows, and few cycles.


_monitoring: Any = sys.monitoring  # type: ignore[attr-defined, unused-ignore]
_prepare()
