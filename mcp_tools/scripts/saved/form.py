"""Giving a script that was written to run once the form of a saved one."""

import ast
import builtins
from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from mcp_tools.sources.scripts.definition import (
    DefinitionError,
    Function,
    assigned,
    calls_main,
    is_literal,
    literal,
    main_of,
    parse,
    setting,
)
from mcp_tools.tool import Risk

_GIVEN_NAMES = {
    *vars(builtins),
    *("ast", "asyncio", "collections", "csv", "datetime", "io", "itertools", "json", "math", "re"),
    *("call", "result", "risk", "examples"),
}
"""Those that a script starts with, and those that stay outside `main`."""


def in_saved_form(text: str, description: str | None, risk: Risk | None) -> str:
    """The text, with the docstring, the risk and the `main` that it lacks.

    One that lacks nothing is kept as it was written. Raises `DefinitionError`.
    """
    tree = parse(text)
    main = main_of(tree)
    declared = setting(tree, "risk")
    if main and not any(map(calls_main, tree.body)):
        return _with_head(text, description, None if declared else risk)
    docstring = ast.get_docstring(tree)
    body = tree.body[1:] if docstring is not None else tree.body
    if all(isinstance(statement, ast.Import | ast.ImportFrom) for statement in body):
        raise DefinitionError("it does nothing. Put its work in `async def main(...)`")
    if main and _only_runs_main(body[-1]):
        body = body[:-1]
    else:
        # Nothing changes places, since a later import or list may replace a name that was in use.
        head = list(takewhile(_is_head, body[:-1]))
        body = [*head, _as_main(body[len(head) :], _GIVEN_NAMES | _names_set(head))]
    tree = ast.fix_missing_locations(ast.Module(body, []))
    if setting(tree, "risk"):
        risk = None
    elif literal(declared) in list(Risk):
        risk = Risk(literal(declared))
    return _with_head(ast.unparse(tree) + "\n", description or docstring, risk)


def _with_head(text: str, description: str | None, risk: Risk | None) -> str:
    """The text with this docstring, and with this risk just before its first other statement."""
    tree = parse(text)
    docstring = ast.get_docstring(tree)
    body = tree.body[1:] if docstring is not None else tree.body
    if docstring is not None and body[0].lineno == tree.body[0].end_lineno:
        # Whole lines are edited below, so the docstring needs its own.
        return _with_head(ast.unparse(tree) + "\n", description, risk)
    lines = text.split("\n")
    if risk:
        start = next(statement for statement in body if not _is_future(statement))
        line = min(node.lineno for node in (start, *getattr(start, "decorator_list", ())))
        lines.insert(line - 1, f'risk = "{risk}"')
    if description:
        if docstring is not None:
            del lines[tree.body[0].lineno - 1 : tree.body[0].end_lineno]
        lines.insert(0, ast.unparse(ast.Module([ast.Expr(ast.Constant(description))], [])))
    return "\n".join(lines)


def _is_future(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ImportFrom) and statement.module == "__future__"


def _is_head(statement: ast.stmt) -> bool:
    """Whether it may stay above `main`: an import, or the script's risk or examples."""
    match assigned(statement, "risk"):
        case ast.Constant(value) if value in list(Risk):
            return True
    match assigned(statement, "examples"):
        case ast.List([ast.Constant(str()), *_]) as examples if is_literal(examples):
            return True
    return isinstance(statement, ast.Import | ast.ImportFrom)


def _only_runs_main(statement: ast.stmt) -> bool:
    """Whether it is a trial run such as `await main(7)`, which the caller's call replaces."""
    match statement:
        case ast.If(test, [inner], []) if "__name__" in ast.unparse(test):
            return _only_runs_main(inner)
        case ast.Expr(value) | ast.Return(value) | ast.Assign(value=value):
            return _is_call_of_main(value)
    return False


def _is_call_of_main(node: ast.expr | None) -> bool:
    match node:
        case ast.Await(inner):
            return _is_call_of_main(inner)
        case ast.Call(function, [inner]) if ast.unparse(function) in ("asyncio.run", "print"):
            return _is_call_of_main(inner)
        case ast.Call(ast.Name("main")):
            return True
    return False


def _as_main(body: list[ast.stmt], given: set[str]) -> ast.stmt:
    """A function that does what these statements did, and returns the script's value.

    `given` are the names that have a value before it runs.
    """
    _return_last_value(body)
    parameters = _take_parameters(body)
    # As in a module, `sum = sum(rows)` must find the name's first value.
    shared = _globals(body) | (_names_set(body) & given).difference(parameters)
    attributes = {node.attr for node in _nodes(body) if isinstance(node, ast.Attribute)}
    # A script that runs the event loop itself cannot do so inside a coroutine.
    keyword = "def" if "run_until_complete" in attributes else "async def"
    main = ast.parse(f"{keyword} main({', '.join(parameters.values())}): pass").body[0]
    assert isinstance(main, Function)
    main.body = [_WithoutAnnotations(shared).visit(statement) for statement in body]
    if shared:
        main.body.insert(0, ast.Global(sorted(shared)))
    return main


class _WithoutAnnotations(ast.NodeTransformer):
    """Drops the annotations of these variables, since a function may not annotate a global."""

    def __init__(self, names: set[str]) -> None:
        self._names = names

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.AnnAssign(ast.Name(name) as target, value=value) if name in self._names:
                return ast.Assign([target], value) if value else ast.Pass()
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.expr():
                return node
        return self.generic_visit(node)


def _nodes(body: Iterable[ast.stmt]) -> list[ast.AST]:
    return [node for statement in body for node in ast.walk(statement)]


def _globals(body: Iterable[ast.stmt]) -> set[str]:
    return {name for node in _nodes(body) if isinstance(node, ast.Global) for name in node.names}


def _names_set(body: Iterable[ast.stmt]) -> set[str]:
    """The names that these statements assign, define or import, at any depth."""
    names = set()
    for node in _nodes(body):
        match node:
            case ast.Name(name, ast.Store()) | ast.ExceptHandler(name=str(name)):
                names.add(name)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                names.add(name)
            case ast.alias(name, alias):
                names.add(alias or name.partition(".")[0])
    return names


def _take_parameters(body: list[ast.stmt]) -> dict[str, str]:
    """Remove the first lines that set a constant, and return each as a parameter, by name.

    A variable that is set again, or that starts empty, is the script's own working state.
    """
    parameters = {}
    for statement in body[:-1]:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            continue
        name = min(_names_set([statement]), default="")
        value = assigned(statement, name)
        if value is None or not is_literal(value):
            break
        others = [other for other in body if other is not statement]
        if name in _names_set(others) | _globals(others) or literal(value) in ([], {}):
            continue
        body.remove(statement)
        is_annotated = isinstance(statement, ast.AnnAssign)
        parameters[name] = ast.unparse(statement) if is_annotated else f"{name}={literal(value)!r}"
    return parameters


def _return_last_value(body: list[ast.stmt]) -> None:
    """Return the last expression or assignment, in whichever branch it runs."""
    if not body:
        return
    match body[-1]:
        case ast.Expr(value):
            body[-1] = ast.Return(value)
        case (
            ast.Assign([ast.Name(name), *_])
            | ast.AnnAssign(ast.Name(name), value=ast.expr())
            | ast.AugAssign(ast.Name(name))
        ):
            body.append(ast.Return(ast.Name(name, ast.Load())))
        case ast.Assign(targets):
            targets.append(ast.Name("_value", ast.Store()))
            body.append(ast.Return(ast.Name("_value", ast.Load())))
        case ast.If(body=then, orelse=otherwise):
            _return_last_value(then)
            _return_last_value(otherwise)
        case ast.Try() as last:
            for branch in (last.orelse or last.body, *(handler.body for handler in last.handlers)):
                _return_last_value(branch)
