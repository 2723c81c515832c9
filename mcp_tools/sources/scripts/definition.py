"""A script's text read as a tool, with its schema from the syntax of `main`. None of it is run."""

import ast
import json
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import docstring_parser

from mcp_tools.common.text import digest
from mcp_tools.config import Config
from mcp_tools.secrets import Secrets, secrets_in_arguments
from mcp_tools.tool import Json, Risk, SavedScript, Tool

MAX_CHARACTERS = 100_000
Function = ast.FunctionDef | ast.AsyncFunctionDef

_FILE = "<saved script>"
_TYPES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "None": "null",
    "NoneType": "null",
    "list": "array",
    "List": "array",
    "Sequence": "array",
    "dict": "object",
    "Dict": "object",
    "Mapping": "object",
}
_NOT_LITERAL = object()

# A pattern such as "\d" works in the sandbox, and is no matter for the gateway's log.
warnings.filterwarnings("ignore", module=_FILE)


class DefinitionError(Exception):
    """Why a text is not a saved script, and what to change. It names no path."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {cause}" if line else cause)
        self.line = line


class UnrelatedError(DefinitionError):
    """The text is a module or a program, and may never have been meant as a saved script."""


def script_tool(name: str, text: str, *, is_from_model: bool = False) -> Tool:
    """The tool that runs this text. Raises `DefinitionError`."""
    tree = parse(text)
    main = main_of(tree)
    if main is None:
        raise UnrelatedError("it has no main. Put its work in `async def main(...)`")
    for statement in tree.body:
        if calls_main(statement):
            cause = "it calls main itself, so it would run twice. Remove that call"
            raise UnrelatedError(cause, statement.lineno)
    _require_compiling(tree)
    own_doc = docstring_parser.parse(ast.get_docstring(main) or "")
    doc = docstring_parser.parse(ast.get_docstring(tree) or "")
    description = (doc.description or own_doc.description or "").strip()
    if not description:
        raise DefinitionError('it has no description. Start it with """What it does."""', 1)
    if main.decorator_list:
        raise DefinitionError("a decorator hides the signature of main. Remove it", main.lineno)
    described = {p.arg_name: p.description or "" for p in (*doc.params, *own_doc.params)}
    schema = input_schema(main.args, described)
    risk = _risk(tree)
    return Tool(
        name=name,
        description=description,
        input_schema=schema,
        risk=risk,
        examples=_examples(tree),
        script=SavedScript(text, risk),
        needs_scripts=is_from_model,
        source=digest(text),  # So an approval holds for this text only.
    )


def parse(text: str) -> ast.Module:
    """A script's syntax tree. Raises `DefinitionError`."""
    if len(text) > MAX_CHARACTERS:
        cause = f"it has more than {MAX_CHARACTERS:,} characters. Let it fetch its data with calls"
        raise DefinitionError(cause)
    try:
        return ast.parse(text, _FILE)
    except SyntaxError as error:
        raise DefinitionError(error.msg, error.lineno) from None
    except ValueError:
        raise DefinitionError("it has a null or a character that is not Unicode") from None
    except (RecursionError, MemoryError):
        raise DefinitionError("it is nested too deeply") from None


def main_of(tree: ast.Module) -> Function | None:
    found = [node for node in tree.body if isinstance(node, Function) and node.name == "main"]
    return found[-1] if found else None


def calls_main(statement: ast.stmt) -> bool:
    """Whether a top-level statement runs `main`, rather than defining something that may."""
    if isinstance(statement, Function | ast.ClassDef):
        return False
    return any(calls_of("main", statement))


def calls_of(function: str, tree: ast.AST) -> Iterator[ast.Call]:
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name(name)) if name == function:
                yield node


def tools_named(tree: ast.AST) -> dict[str, int]:
    """The tools that a script calls by a literal name, each with the line of a call."""
    lines: dict[str, int] = {}
    for node in calls_of("call", tree):
        match node.args:
            case [ast.Constant(str(name)), *_]:
                lines.setdefault(name, node.lineno)
    return lines


def assigned(statement: ast.stmt, name: str) -> ast.expr | None:
    """The value that a statement gives to this name alone, if any."""
    match statement:
        case ast.Assign([ast.Name(target)], value) if target == name:
            return value
        case ast.AnnAssign(ast.Name(target)) if target == name:
            return statement.value
    return None


def setting(tree: ast.Module, name: str) -> ast.expr | None:
    """The last value that the top level gives to a name."""
    values = [value for statement in tree.body if (value := assigned(statement, name))]
    return values[-1] if values else None


def shown_script(tool: Tool, config: Config) -> str:
    """Its text, without the secrets that a person may have put in its file."""
    if tool.script is None:
        return ""
    named = Secrets(secrets_in_arguments({"script": tool.script.text}))
    return str(config.secrets.mask(named.mask(tool.script.text)))


def _require_compiling(tree: ast.Module) -> None:
    """Find the mistakes that parsing does not, such as `await` in a plain function."""
    try:
        compile(tree, _FILE, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError as error:
        step = ". Write `async def`" if "outside async function" in error.msg else ""
        raise DefinitionError(error.msg + step, error.lineno) from None
    except RecursionError:
        raise DefinitionError("it is nested too deeply") from None


def _risk(tree: ast.Module) -> Risk:
    node = setting(tree, "risk")
    if node is None:
        return Risk.WRITE
    if literal(node) not in list(Risk):
        cause = 'write risk = "read", "write", "destructive" or "admin"'
        raise DefinitionError(cause, node.lineno)
    return Risk(literal(node))


def _examples(tree: ast.Module) -> tuple[str, ...]:
    node = setting(tree, "examples")
    if node is None:
        return ()
    examples = literal(node)
    if not (isinstance(examples, list) and all(isinstance(each, str) for each in examples)):
        raise DefinitionError('write examples = ["a request", …], as plain strings', node.lineno)
    return tuple(examples)


def input_schema(arguments: ast.arguments, described: Mapping[str, str]) -> Json:
    """The schema of these parameters. Raises `DefinitionError`."""
    for unnamed in (*arguments.posonlyargs, arguments.vararg, arguments.kwarg):
        if unnamed:
            cause = f"each argument of main is passed by name, so replace {unnamed.arg}"
            raise DefinitionError(f"{cause} with plain parameters", unnamed.lineno)
    padding = [None] * (len(arguments.args) - len(arguments.defaults))
    defaults = [*padding, *arguments.defaults, *arguments.kw_defaults]
    properties, required = {}, []
    for parameter, default in zip([*arguments.args, *arguments.kwonlyargs], defaults, strict=True):
        properties[parameter.arg] = _property(parameter, default)
        if described.get(parameter.arg):
            properties[parameter.arg]["description"] = described[parameter.arg]
        if default is None:
            required.append(parameter.arg)
    schema: Json = {"type": "object", "properties": properties, "additionalProperties": False}
    if required:
        schema["required"] = required
    return schema


def is_literal(node: ast.expr) -> bool:
    """Whether it is a value that JSON carries unchanged."""
    return literal(node) is not _NOT_LITERAL


def literal(node: ast.expr | None) -> Any:
    """The JSON value that is written there, or else an object that equals nothing."""
    try:
        value = ast.literal_eval(node or "")
        if json.loads(json.dumps(value, allow_nan=False)) == value:
            return value
    except (ValueError, TypeError, SyntaxError):
        pass
    return _NOT_LITERAL


def _property(parameter: ast.arg, default: ast.expr | None) -> Json:
    value = literal(default)
    has_value = value is not _NOT_LITERAL and value is not None
    schema: Json = {}
    if parameter.annotation:
        schema = _schema_of(parameter.annotation, parameter)
    elif has_value:
        # `rate=1` does not say that 1.5 is wrong.
        schema = {"type": "number" if type(value) is int else _TYPES[type(value).__name__]}
    if has_value:
        schema["default"] = value
    return schema


def _schema_of(hint: ast.expr, parameter: ast.arg) -> Json:
    match hint:
        case ast.Constant(str(quoted)):
            try:
                return _schema_of(ast.parse(quoted, mode="eval").body, parameter)
            except SyntaxError:
                raise _unsupported(hint, parameter) from None
        case ast.BinOp(left, ast.BitOr(), right):
            return _union([left, right], parameter)
        case ast.Subscript(outer, ast.Tuple(items)):
            return _generic(outer, items, parameter)
        case ast.Subscript(outer, item):
            return _generic(outer, [item], parameter)
    name = _name(hint)
    if name in ("Any", "object"):
        return {}
    if name not in _TYPES:
        raise _unsupported(hint, parameter)
    return {"type": _TYPES[name]}


def _generic(outer: ast.expr, items: list[ast.expr], parameter: ast.arg) -> Json:
    name = _name(outer)
    match _TYPES.get(name, name), items:
        case "array", [item]:
            return {"type": "array", "items": _schema_of(item, parameter)}
        case "object", [key, value] if _name(key) == "str":
            return {"type": "object", "additionalProperties": _schema_of(value, parameter)}
        case "Optional", [item]:
            return _union([item, ast.Constant(None)], parameter)
        case "Union", [_, *_]:
            return _union(items, parameter)
        case "Literal", [_, *_] if all(map(is_literal, items)):
            return {"enum": list(map(literal, items))}
        case "Annotated", [item, ast.Constant(str(description))]:
            return _schema_of(item, parameter) | {"description": description}
    raise _unsupported(parameter.annotation or outer, parameter)


def _union(hints: list[ast.expr], parameter: ast.arg) -> Json:
    branches = []
    for hint in hints:
        schema = _schema_of(hint, parameter)
        branches += schema.get("anyOf", [schema])
    return {"anyOf": branches}


def _name(hint: ast.expr) -> str:
    """Without its module, as in `typing.Any`."""
    return ast.unparse(hint).rpartition(".")[2]


def _unsupported(hint: ast.expr, parameter: ast.arg) -> DefinitionError:
    return DefinitionError(
        f"{parameter.arg} has the type {ast.unparse(hint)[:80]}, but arguments are JSON. Use str, "
        "int, float, bool, list[…], dict[str, …], Literal[…] or a union, and convert it in main",
        parameter.lineno,
    )
