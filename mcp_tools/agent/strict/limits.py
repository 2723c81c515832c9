"""Which of one request's schemas can be strict, within the vendor's limits on size."""

from collections import Counter
from collections.abc import Iterator, Sequence

from mcp_tools.agent.formats.base import Vendor
from mcp_tools.agent.strict.alternatives import NotStrict
from mcp_tools.agent.strict.dialects import DIALECTS
from mcp_tools.tool import Json

_OPENAI_PER_SCHEMA = {
    "levels of nesting": 10,
    "properties": 5_000,
    "enum values": 1_000,
    "characters in names and enums": 120_000,
    "characters in a long enum": 15_000,
}
_LONG_ENUM = 250
_ANTHROPIC_PER_REQUEST = {"strict tools": 20, "optional parameters": 24, "unions": 16}


def strict_schemas(schemas: Sequence[Json], vendor: Vendor) -> list[Json | None]:
    """Each schema's strict form, or None where it has to stay as it is.

    Give it a tool's own schema: the listed one may take arguments that the tool does not.
    """
    return [each if isinstance(each, dict) else None for each in strict_outcomes(schemas, vendor)]


def strict_outcomes(schemas: Sequence[Json], vendor: Vendor) -> Iterator[Json | NotStrict]:
    """Each schema's strict form, or why it has none. Earlier schemas use up the limits first."""
    used: Counter[str] = Counter()
    for schema in schemas:
        try:
            strict = DIALECTS[vendor].rewrite(schema)
            if vendor == "openai":
                _check_literals(strict)
                _check(_size(strict), _OPENAI_PER_SCHEMA, "schema")
            else:
                _check(total := used + _complexity(strict), _ANTHROPIC_PER_REQUEST, "request")
                used = total
        except NotStrict as reason:
            yield reason
        else:
            yield strict


def _check(counts: Counter[str], limits: dict[str, int], scope: str) -> None:
    for name, limit in limits.items():
        if counts[name] > limit:
            raise NotStrict(f"over {limit:,} {name} in the {scope}")


def _check_literals(schema: Json) -> None:
    if any('"' in text or "\n" in text for node, _ in _nodes(schema) for text in _literals(node)):
        raise NotStrict("a quote or line break in a name or enum")


def _size(schema: Json) -> Counter[str]:
    size: Counter[str] = Counter()
    for node, level in _nodes(schema):
        characters, choices = sum(map(len, _literals(node))), len(node.get("enum", ()))
        size["properties"] += len(node.get("properties", ()))
        size["enum values"] += choices
        size["characters in names and enums"] += characters
        size |= Counter({"levels of nesting": level})
        if choices > _LONG_ENUM:
            size |= Counter({"characters in a long enum": characters})
    return size


def _complexity(schema: Json) -> Counter[str]:
    counts = Counter({"strict tools": 1})
    for node, _ in _nodes(schema):
        counts["optional parameters"] += len(
            node.get("properties", {}).keys() - node.get("required", ())
        )
        counts["unions"] += "anyOf" in node
    return counts


def _literals(node: Json) -> list[str]:
    return [*node.get("properties", ()), *map(str, node.get("enum", ()))]


def _nodes(schema: Json, level: int = 0) -> Iterator[tuple[Json, int]]:
    """Every subschema, and how many objects and arrays deep it is."""
    level += schema.get("type") in ("object", "array")
    yield schema, level
    items = [schema["items"]] if "items" in schema else []
    for child in (*schema.get("properties", {}).values(), *schema.get("anyOf", ()), *items):
        yield from _nodes(child, level)
