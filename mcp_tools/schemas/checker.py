"""Checks arguments against a tool's own schema, and names every bad field.

First it repairs the mistakes that models and clients commonly make, where that loses nothing.
"""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import jsonschema_rs

from mcp_tools.common.exact_json import looks_like_json, may_round, number
from mcp_tools.common.text import did_you_mean, shorten
from mcp_tools.errors import Code, ToolError
from mcp_tools.schemas.normalize import SchemaError, compile_schema
from mcp_tools.schemas.passwords import takes_a_password
from mcp_tools.schemas.patterns import holds_disputed_text, in_any_dialect
from mcp_tools.schemas.shape import Shape, fields, invalid_arguments, json_type
from mcp_tools.schemas.walk import MAX_DEPTH, TOO_DEEP, multiplies
from mcp_tools.secrets import hide_named_secrets, is_secret_argument
from mcp_tools.tool import Json

_LARGEST_EXACT_FLOAT = 2**53
_MAX_WHOLE_DIGITS = 100
_MAX_BYTES = 4 * 2**20
_MAX_PROBLEMS = 50
_MAX_OBJECTS = 3
_FULLY_EXPLAINED_BYTES = 200_000
_EMPTY_VALUES = {"string": '""', "array": "[]", "object": "{}"}
_SHORTEN = "Round to 15 significant digits, or send a string if the schema takes one."
_Kind = jsonschema_rs.ValidationErrorKind
_Path = Sequence[str | int]


class Checked(NamedTuple):
    arguments: Json
    left_out: list[str]
    """Fields that were null, take no null, and have no default to stand in for it."""


class Checker:
    """Repairs and checks arguments.

    A null in an optional field that takes none may mean "unset" or "clear it". It is passed on
    within `null_parameters`. Elsewhere it is left out, or with `refuses_nulls`, refused.
    """

    def __init__(
        self, schema: Json, *, null_parameters: Collection[str] = (), refuses_nulls: bool = False
    ) -> None:
        self._schema = schema
        self._shape = Shape.of(schema)
        self._mask = "the value" if takes_a_password(schema) else None
        self._validator = compile_schema(schema, self._mask)
        self._null_parameters = null_parameters
        self._refuses_nulls = refuses_nulls

    def check(self, arguments: Any) -> Checked:
        """The repaired arguments. Raises `INVALID_ARGUMENTS` or `TOO_LARGE`."""
        size = self._measure(arguments)
        repaired = repair({} if arguments in (None, "") else arguments, self._shape)
        if isinstance(repaired, str):
            try:
                exact_json(repaired)
            except (ValueError, ArithmeticError) as error:
                cause = shorten(str(error), 200)
                problem = f"arguments must be an object, or JSON for one: {cause}."
                raise self.refusal([problem]) from None
        found = _Findings()
        checked = found.visit(repaired, self._shape)
        if found.too_long:
            problems = [f"{_name(p)} would lose digits." for p in found.too_long[:_MAX_PROBLEMS]]
            raise self.refusal([*problems, _SHORTEN])
        problems = [
            _unknown(path) + did_you_mean(str(path[-1]), owner.properties)
            for path, owner in found.unknown[:_MAX_PROBLEMS]
        ]
        unknown = " ".join(problems)
        invalid = self._invalid(checked, first_only=size > _FULLY_EXPLAINED_BYTES)
        problems += (p for p in islice(invalid, _MAX_PROBLEMS) if p not in unknown)
        problems += _fields_of_objects(problems, self._shape)
        # Where the default is null, leaving the field out says the same.
        dropped = [
            (_name(path), field)
            for path, field in found.nulls
            if path[0] not in self._null_parameters and field.keyword("default", ...) is not None
        ]
        if self._refuses_nulls:
            problems += (_no_null(name, field) for name, field in dropped[:_MAX_PROBLEMS])
        if problems:
            raise self.refusal(problems)
        checked |= {name: repaired[name] for name in self._null_parameters if name in repaired}
        left_out = [name for name, field in dropped if field.keyword("default") is None]
        return Checked(checked, left_out)

    def refusal(self, problems: Sequence[str]) -> ToolError:
        return invalid_arguments(" ".join(problems), self._schema)

    def _invalid(self, arguments: Any, *, first_only: bool) -> Iterator[str]:
        """Explain each way in which the arguments break the schema.

        The library collects every error before it gives one, so it is asked for all of them only
        where they cannot be too many.
        """
        if self._validator.is_valid(arguments):
            return
        validator = self._lenient_validator if holds_disputed_text(arguments) else self._validator
        if validator.is_valid(arguments):
            return
        if multiplies(self._schema, arguments):
            yield "The arguments do not fit the schema, and are nested too deeply to say where."
        elif first_only:
            try:
                validator.validate(arguments)
            except jsonschema_rs.ValidationError as first:
                yield from _explain(first)
        else:
            for error in validator.iter_errors(arguments):
                yield from _explain(error)

    @cached_property
    def _lenient_validator(self) -> jsonschema_rs.Validator:
        try:
            return compile_schema(in_any_dialect(self._schema), self._mask)
        except SchemaError:  # A reference points into a rule that was given up.
            return self._validator

    def _measure(self, arguments: Any) -> int:
        """The arguments' size as JSON."""
        try:
            text = json.dumps(arguments, ensure_ascii=False, allow_nan=False, default=_digits)
            size = len(text.encode())
        except RecursionError:
            raise too_deep() from None
        except (TypeError, ValueError) as error:
            raise self.refusal([f"The arguments are not valid JSON: {error}."]) from None
        if size > _MAX_BYTES:
            raise ToolError(
                Code.TOO_LARGE,
                f"The arguments take {size:,} bytes; the limit is {_MAX_BYTES:,}.",
                next="Send less in one call.",
            )
        return size


class _LostDigitsError(ValueError):
    """A number that a float would round."""


def repair(value: Any, shape: Shape, depth: int = 0) -> Any:
    """Decode JSON strings where the schema takes no string, and make 5.0 a 5.

    A `Decimal` becomes an int or a float where one is equal to it.
    """
    if depth > MAX_DEPTH:
        raise too_deep()
    if isinstance(value, str) and "string" not in shape.types:
        value = _decoded(value, shape)
    if isinstance(value, Decimal):
        value = _plain_number(value)
    if isinstance(value, float) and "number" not in shape.types and value.is_integer():
        if _is_whole(value):
            return int(value)
        if "integer" in shape.types:
            message = f"{value!r} has lost digits. Write a whole number with no point or exponent."
            raise ToolError(Code.INVALID_ARGUMENTS, message, next="Call again with every digit.")
    if isinstance(value, list | tuple):
        return [repair(item, shape.item(index), depth + 1) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {name: repair(item, shape.field(name), depth + 1) for name, item in value.items()}
    return value


class _Findings:
    """What a validator would not report, found in one pass over the repaired arguments."""

    def __init__(self) -> None:
        self.too_long: list[_Path] = []
        """Numbers that neither an int nor a float can hold, and so are still a `Decimal`."""
        self.nulls: list[tuple[_Path, Shape]] = []
        """Nulls in optional fields that take none, each with its field."""
        self.unknown: list[tuple[_Path, Shape]] = []
        """Fields that the schema does not name, each with its object. JSON Schema allows these
        by default, but a tool would silently ignore one such as `dry_run`."""

    def visit(self, value: Any, shape: Shape, path: _Path = ()) -> Any:
        """Note what the value holds, and return a copy without its stray nulls."""
        if isinstance(value, Decimal):
            self.too_long.append(path)
        if isinstance(value, list):
            return [self.visit(item, shape.item(i), (*path, i)) for i, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        takes_any = shape.allows_extras or (path and shape.is_free_form)
        kept = {}
        for name, item in value.items():
            if not takes_any and name not in shape.properties:
                self.unknown.append(((*path, name), shape))
            if item is None and _is_optional_but_not_nullable(shape, name):
                self.nulls.append(((*path, name), shape.field(name)))
            else:
                kept[name] = self.visit(item, shape.field(name), (*path, name))
        return kept


def _digits(value: object) -> str:
    if not (isinstance(value, Decimal) and value.is_finite()):
        raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")
    return str(value)


def too_deep() -> ToolError:
    return ToolError(
        Code.TOO_LARGE, f"The arguments are {TOO_DEEP}.", next="Send flatter arguments."
    )


def _is_optional_but_not_nullable(shape: Shape, name: str) -> bool:
    field = shape.properties.get(name)
    return field is not None and name not in shape.required and "null" not in field.types


def _plain_number(value: Decimal) -> int | float | Decimal:
    if value.adjusted() < _MAX_WHOLE_DIGITS and value == value.to_integral_value():
        return int(value)
    return number(str(value))


def _is_whole(value: float) -> bool:
    return value.is_integer() and abs(value) < _LARGEST_EXACT_FLOAT


def exact_json(text: str) -> Any:
    """Decode JSON. Raises `ValueError` where that would lose a digit or a key."""
    return json.loads(
        text, parse_float=_exact_float, parse_constant=_refuse, object_pairs_hook=_distinct
    )


def _decoded(text: str, shape: Shape) -> Any:
    """The value that the text holds as JSON, if the shape takes its type. Otherwise the text."""
    try:
        value = exact_json(text)
    except (ValueError, ArithmeticError):
        return text
    except RecursionError:
        raise too_deep() from None
    wanted = json_type(value) in shape.types or (
        isinstance(value, float) and _is_whole(value) and "integer" in shape.types
    )
    return value if wanted else text


def _exact_float(text: str) -> float:
    value = number(text)
    if isinstance(value, Decimal):
        raise _LostDigitsError(f"{text} would lose digits")
    return value


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a repeated key would be lost")
    return fields


def _explain(error: jsonschema_rs.ValidationError) -> Iterator[str]:
    path, kind = error.instance_path, error.kind
    if isinstance(kind, _Kind.Required):
        yield f"{_name([*path, kind.property])} is required."
    elif isinstance(kind, _Kind.Type):
        yield _wrong_type(error, kind.types)
    elif isinstance(kind, _Kind.Enum):
        yield _mismatch(error, f"one of {_show(kind.options, 600)}")
    elif isinstance(kind, _Kind.AdditionalProperties):
        yield from (_unknown([*path, name]) for name in kind.unexpected)
    elif isinstance(kind, _Kind.AnyOf | _Kind.OneOfNotValid):
        yield from _explain_alternatives(error, kind.context)
    else:
        # The library's message starts with the value, which may be huge.
        rule = error.message if len(error.message) < 300 else f"…{error.message[-200:]}"
        yield f"{_name(path)}: {rule}."


def _explain_alternatives(
    error: jsonschema_rs.ValidationError, branches: list[list[jsonschema_rs.ValidationError]]
) -> Iterator[str]:
    """Explain a failed union by its nearest branch, or else by the types that it takes."""

    def types_wanted(branch: list[jsonschema_rs.ValidationError]) -> list[str]:
        here = (e.kind for e in branch if e.instance_path == error.instance_path)
        return [name for kind in here if isinstance(kind, _Kind.Type) for name in kind.types]

    if right_type := [branch for branch in branches if not types_wanted(branch)]:
        for nearest in min(right_type, key=len):
            yield from _explain(nearest)
    else:
        types = dict.fromkeys(name for branch in branches for name in types_wanted(branch))
        yield _wrong_type(error, types)


def _fields_of_objects(problems: Sequence[str], root: Shape) -> list[str]:
    """List the fields of the nested objects that the problems name, as no signature does."""
    objects: dict[str, Shape] = {}
    for problem in problems:
        place, shape, innermost = "", root, None
        for name in re.findall(r"\[\d+\]|[^.\[]+", problem.partition(" ")[0].rstrip(":")):
            is_item = name.startswith("[")
            shape = shape.item(int(name[1:-1])) if is_item else shape.field(name)
            place += "[]" if is_item else f".{name}"
            if shape.properties or shape.item(0).properties:
                innermost = (place, shape) if shape.properties else (f"{place}[]", shape.item(0))
        if innermost:
            objects[innermost[0]] = innermost[1]
    shown = islice(objects.items(), _MAX_OBJECTS)
    return [f"{place[1:]} has the fields {fields(shape, 600)}." for place, shape in shown]


def _no_null(name: str, field: Shape) -> str:
    empty = next((text for kind, text in _EMPTY_VALUES.items() if kind in field.types), None)
    to_clear = f", or send {empty} to make it empty" if empty else ""
    return f"{name} takes no null: leave it out{to_clear}."


def _unknown(path: _Path) -> str:
    return f"{_name(path)} is not a known field."


def _wrong_type(error: jsonschema_rs.ValidationError, wanted: Collection[str]) -> str:
    """Explain a type error. JSON text that would lose digits is not decoded, and says so."""
    if isinstance(error.instance, str) and may_round(error.instance):
        try:
            exact_json(error.instance)
        except _LostDigitsError:
            name = _name(error.instance_path)
            return f"{name} would lose digits. Round to 15 significant digits."
        except (ValueError, ArithmeticError, RecursionError):
            pass
    wants_a_scalar = {"object", "array"}.isdisjoint(wanted)
    return _mismatch(error, " or ".join(map(_with_article, wanted)), may_quote=wants_a_scalar)


def _mismatch(error: jsonschema_rs.ValidationError, wanted: str, *, may_quote: bool = True) -> str:
    """Say what was wanted, and what was sent. Only a plain scalar is quoted.

    Anything else may hold a password, which could not be recognised once it is cut short.
    """
    path, value = error.instance_path, error.instance
    is_secret = not path or any(is_secret_argument(name, value) for name in path)
    if is_secret or looks_like_json(value) or isinstance(value, dict | list) or not may_quote:
        return f"{_name(path)} must be {wanted}, got {_with_article(json_type(value))}."
    return f"{_name(path)} must be {wanted}, got {_show(value, 80)}."


def _name(path: _Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return shorten("".join(steps).removeprefix("."), 200) or "arguments"


def _with_article(type_name: str) -> str:
    if type_name == "null":
        return type_name
    return f"{'an' if type_name[0] in 'aio' else 'a'} {type_name}"


def _show(value: Any, limit: int) -> str:
    return shorten(json.dumps(hide_named_secrets(value), ensure_ascii=False), limit)
