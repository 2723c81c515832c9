"""A function read as a tool: its definition, and JSON arguments turned into Python ones."""

import inspect
import json
import math
import re
from decimal import Decimal
from functools import partial
from typing import Annotated, Any, get_args, get_type_hints

import docstring_parser
from pydantic import BaseModel, Field, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import WithDefaultSchema

from mcp_tools.common.exact_json import number, scalars
from mcp_tools.pack.context import Context
from mcp_tools.pack.returns import ANY_VALUE, Returns
from mcp_tools.pack.toolpack import Declaration
from mcp_tools.schemas.shape import invalid_arguments
from mcp_tools.schemas.walk import map_subschemas
from mcp_tools.tool import Json, Tool


class FunctionTool:
    def __init__(self, declaration: Declaration) -> None:
        self.declaration = declaration
        function = declaration.function
        hints = get_type_hints(function, include_extras=True)
        docstring = docstring_parser.parse(inspect.getdoc(function) or "")
        described = {p.arg_name: _unwrap(p.description or "") for p in docstring.params}

        self._context_names = [name for name, hint in hints.items() if _is_context(hint)]
        self.takes_context = bool(self._context_names)
        if declaration.isolated and (self.takes_context or "." in function.__qualname__):
            raise TypeError("an isolated tool must be a top-level function without a Context")
        parameters = [
            parameter
            for parameter in inspect.signature(function).parameters.values()
            if parameter.name not in self._context_names
        ]
        self._names = [parameter.name for parameter in parameters]
        # Numbered fields with aliases: a parameter may be called `schema`, `json` or `_id`.
        fields: dict[str, Any] = {
            f"field_{place}": _field(p, hints.get(p.name, Any), described.get(p.name))
            for place, p in enumerate(parameters)
        }
        self._model = create_model(declaration.name, **fields)
        self.returns = Returns(hints.get("return", Any))
        schema = self._model.model_json_schema(schema_generator=_FiniteDefaults)
        read: Json = {
            "name": declaration.name,
            "description": _unwrap(docstring.description or ""),
            "input_schema": _tidy(schema),
            "null_parameters": frozenset(filter(partial(_may_hold_null, schema), self._names)),
            "output_schema": _tidy(self.returns.schema()),
        }
        self.definition = Tool(**{**read, **declaration.traits})

    def bind(self, arguments: Json, context: Context | None) -> dict[str, Any]:
        """The function's keyword arguments. Catches what JSON Schema cannot, such as a bad date."""
        try:
            model = self._model.model_validate(arguments)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}." for e in error.errors())
            raise invalid_arguments(" ".join(problems), self.definition.input_schema) from None
        if name := _rounded_parameter(arguments, model):
            message = f"{name} would lose digits. Round to 15 significant digits."
            raise invalid_arguments(message, self.definition.input_schema)
        values = [value for _, value in model]
        contexts = dict.fromkeys(self._context_names, context)
        return dict(zip(self._names, values, strict=True)) | contexts


class _FiniteDefaults(GenerateJsonSchema):
    """Leaves out a default that holds infinity or NaN, which a client would be sent as null."""

    def default_schema(self, schema: WithDefaultSchema) -> Json:
        default = ANY_VALUE.dump_python(schema.get("default"))
        if any(isinstance(item, float) and not math.isfinite(item) for item in scalars(default)):
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)


def _rounded_parameter(arguments: Json, model: BaseModel) -> str | None:
    """The parameter, if any, in which a long integer has become a float that is not equal to it."""
    long = [str(n) for n in scalars(arguments) if type(n) is int and abs(n) > 2**53]
    rounded = {float(digits) for digits in long if isinstance(number(digits), Decimal)}
    if rounded:
        for name, value in model.model_dump(by_alias=True, warnings=False).items():
            if any(type(item) is float and item in rounded for item in scalars(value)):
                return name
    return None


def _is_context(hint: Any) -> bool:
    return hint is Context or Context in get_args(hint)


def _may_hold_null(schema: Json, parameter: str) -> bool:
    """Whether nulls in a parameter must be passed on, since a model tells None from left out."""
    return bool(re.search(r'"type": "null"|"\$ref"', json.dumps(schema["properties"][parameter])))


def _field(parameter: inspect.Parameter, hint: Any, description: str | None) -> Any:
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise TypeError(f"the parameter {parameter} cannot be given by name")
    default = parameter.default
    if isinstance(default, FieldInfo):
        hint, default = Annotated[hint, default], parameter.empty
    extra: dict[str, Any] = {"description": description} if description else {}
    if default is not parameter.empty:
        extra["default"] = default
    return Annotated[hint, Field(alias=parameter.name, **extra)]


def _unwrap(text: str) -> str:
    """Join the lines of each paragraph, leaving lists and indented blocks as they are."""
    return re.sub(r"(?<=\S)\n(?![\s*-]|\d+\.)", " ", text.strip())


def _tidy(schema: Any) -> Any:
    """Drop titles and redundant nulls, which cost a model context and tell it nothing."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: value for key, value in map_subschemas(schema, _tidy).items() if key != "title"}
    if schema.get("default", ...) is None and {"type": "null"} in schema.get("anyOf", ()):
        # Null is the default here. One that is sent all the same is passed on.
        others = [branch for branch in schema.pop("anyOf") if branch != {"type": "null"}]
        del schema["default"]
        return {**(others[0] if len(others) == 1 else {"anyOf": others}), **schema}
    return schema
