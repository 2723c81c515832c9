"""From a schema to the fields of a form, and from a filled form to values."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote

from mcp_tools.common.exact_json import compact
from mcp_tools.common.text import digest, shorten
from mcp_tools.errors import Code, ToolError
from mcp_tools.schemas import Shape
from mcp_tools.schemas.checker import exact_json, repair, too_deep
from mcp_tools.schemas.shape import ANY_TYPE
from mcp_tools.tool import Json

_MEANT_AS_JSON = re.compile(r"""\s*(\{\s*["']|\[\s*["'{\[])""")


@dataclass(frozen=True)
class Field:
    name: str
    shape: Shape
    is_required: bool

    @property
    def key(self) -> str:
        """The field's name in the form.

        It is quoted, since a browser rewrites line ends in names too.
        """
        return f"argument.{quote(self.name, errors='backslashreplace')}"

    @property
    def breaks_key(self) -> str:
        """The name of the checkbox that keeps the line breaks around a single line."""
        return self.key.replace("argument", "breaks", 1)

    @property
    def types(self) -> frozenset[str]:
        return self.shape.types - {"null"}

    @cached_property
    def options(self) -> dict[str, Any]:
        """The values to choose from, by their JSON."""
        choices = [True, False] if self.types == {"boolean"} else []
        return {compact(choice): choice for choice in self.shape.choices or choices}

    def title_of(self, option: str) -> str:
        """What a person is shown of one of the options."""
        value = self.options[option]
        for branch in self.shape.keyword("oneOf", []):
            if isinstance(branch, dict) and branch.get("const") == value and "title" in branch:
                return str(branch["title"])
        return value if isinstance(value, str) and value else option

    @property
    def hint(self) -> str:
        if self.shape.types == ANY_TYPE:
            return "JSON, or else text"
        if self.types == {"array"} and (choices := self.shape.item(0).choices):
            return f"any of {shorten(compact(choices), 300)}, as JSON"
        names = self.types - {"integer"} if "number" in self.types else self.types
        return " or ".join(sorted(names)) + (", as JSON" if names & {"array", "object"} else "")

    @property
    def description(self) -> str:
        """A title stands in for it, unless that only repeats the name."""
        title = str(self.shape.keyword("title", ""))
        repeats_name = title.lower().replace(" ", "") == self.name.lower().replace("_", "")
        return str(self.shape.keyword("description", "" if repeats_name else title))

    @property
    def default(self) -> str:
        value = self.shape.keyword("default")
        if value is None:
            return ""
        return value if isinstance(value, str) else compact(value)

    def text_in(self, form: Mapping[str, str]) -> str:
        """What was typed, without the Enter that people press after one line.

        A schema does not say which strings take several lines, and a one-line input would join
        pasted lines in silence. So every field takes several, and such text is kept whole.
        """
        text = form.get(self.key, "").replace("\r\n", "\n")  # Browsers send each line end as CRLF.
        line = text.strip("\n")
        return text if "\n" in line or form.get(self.breaks_key) else line

    def read(self, text: str) -> Any:
        if options := self.options:
            return options.get(text, text)
        if self.types == {"string"}:
            return text
        if self.types & {"array", "object"}:
            if self.types <= {"array", "object"}:
                _require_json(text, self.name)
            elif _MEANT_AS_JSON.match(text):
                _require_json(text, self.name, "If it is meant as text, put it in More arguments.")
        return _decoded(text, self.shape.types - {"string"})


def fields_of(schema: Json) -> list[Field]:
    shape = Shape.of(schema)
    fields = (Field(name, part, name in shape.required) for name, part in shape.properties.items())
    return sorted(fields, key=lambda field: not field.is_required)


def defaults_of(schema: Json) -> dict[str, str]:
    """A form that is filled with the schema's defaults."""
    return {
        field.key: compact(field.shape.keyword("default")) if field.options else field.default
        for field in fields_of(schema)
    }


def values_in(form: Mapping[str, str], schema: Json) -> Json:
    """The values in a filled form. Empty fields are left out, and `more` adds others as JSON."""
    text = form.get("more", "").rstrip() or "{}"
    _require_json(text, "More arguments", "It takes one JSON object.")
    more = _decoded(text, frozenset({"object"}))
    if not isinstance(more, dict):
        raise ToolError(
            Code.INVALID_ARGUMENTS,
            "More arguments must be one JSON object.",
            next='Write it like {"name": "value"}.',
        )
    typed = ((field, field.text_in(form)) for field in fields_of(schema) if field.name not in more)
    return {field.name: field.read(text) for field, text in typed if text} | more


def digest_of(form: Mapping[str, str], schema: Json) -> str:
    """A hash that is equal for two forms with the same values."""
    texts = [field.text_in(form) for field in fields_of(schema)]
    return digest(texts, form.get("more", "").strip())


def _require_json(text: str, label: str, advice: str = "") -> None:
    try:
        exact_json(text)
        return
    except json.JSONDecodeError as error:
        line = text.split("\n")[error.lineno - 1].rstrip()
        before, after = line[: error.colno - 1][-30:], line[error.colno - 1 :][:30]
        fault = (
            f"is not valid JSON. {error.msg.removesuffix(' at')} "
            f"at line {error.lineno}, column {error.colno}:\n{before}▶{after}"
        )
    except (ValueError, ArithmeticError) as error:
        fault = f"cannot be sent as it is: {shorten(str(error), 200)}."
    except RecursionError:
        raise too_deep() from None
    message = f"{label} {fault}\n{advice}".rstrip()
    raise ToolError(Code.INVALID_ARGUMENTS, message, next="Fix it, and send the form again.")


def _decoded(text: str, types: frozenset[str]) -> Any:
    """The JSON in `text` if it is of these types and loses nothing, or else the text."""
    return repair(text, Shape.of({"type": list(types)}))
