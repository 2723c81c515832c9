"""From a tool's schema to the fields of a form, and from a filled form to arguments."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from mcp_tools.common.text import digest
from mcp_tools.errors import Code, ToolError
from mcp_tools.replies import compact
from mcp_tools.schemas import Shape
from mcp_tools.schemas.repair import repair
from mcp_tools.schemas.shape import ANY_TYPE
from mcp_tools.tool import Json, Tool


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

    @property
    def options(self) -> dict[str, Any]:
        """The values to choose from, by their JSON."""
        choices = [True, False] if self.types == {"boolean"} else []
        return {compact(choice): choice for choice in self.shape.choices or choices}

    @property
    def hint(self) -> str:
        if self.shape.types == ANY_TYPE:
            return "JSON, or else text"
        names = self.types - {"integer"} if "number" in self.types else self.types
        return " or ".join(sorted(names)) + (", as JSON" if names & {"array", "object"} else "")

    @property
    def default(self) -> str:
        value = self.shape.keyword("default")
        return "" if value is None else value if isinstance(value, str) else compact(value)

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
        return text if self.types == {"string"} else _decoded(text, self.shape.types - {"string"})


def fields_of(tool: Tool) -> list[Field]:
    shape = Shape.of(tool.input_schema)
    fields = (Field(name, part, name in shape.required) for name, part in shape.properties.items())
    return sorted(fields, key=lambda field: not field.is_required)


def arguments_in(form: Mapping[str, str], tool: Tool) -> Json:
    """The arguments in a filled form. Empty fields are left out, and `more` adds others as JSON."""
    more = _decoded(form.get("more", "").strip() or "{}", frozenset({"object"}))
    if not isinstance(more, dict):
        raise ToolError(
            Code.INVALID_ARGUMENTS,
            "More arguments must be one JSON object.",
            next='Write it like {"name": "value"}.',
        )
    typed = ((field, field.text_in(form)) for field in fields_of(tool))
    return {field.name: field.read(text) for field, text in typed if text} | more


def digest_of(form: Mapping[str, str], tool: Tool) -> str:
    """A hash that is equal for two forms with the same arguments."""
    return digest([field.text_in(form) for field in fields_of(tool)], form.get("more", "").strip())


def _decoded(text: str, types: frozenset[str]) -> Any:
    """The JSON in `text` if it is of these types and loses nothing, or else the text."""
    return repair(text, Shape.of({"type": list(types)}))
