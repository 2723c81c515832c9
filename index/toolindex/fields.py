"""Which text of a tool is searched, and how much each piece counts."""

from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from toolindex.text import sentences, words
from toolindex.types import Document

FIELD_WEIGHTS = {"name": 3.0, "description": 1.0, "examples": 1.0, "pack": 0.5, "parameters": 0.3}

_FIELD_CHARACTERS = 8000
_SCHEMA_NODES = 300
_SUBSCHEMAS = ("items", "anyOf", "oneOf", "allOf")
_EXAMPLES = 16


def keyword_fields(tool: Document) -> list[str]:
    """The text of each field of `FIELD_WEIGHTS`, in that order."""
    fields = (
        tool.name,
        tool.description,
        " ".join(tool.examples),
        f"{tool.pack} {tool.pack_description}",
        " ".join(_schema_texts(tool.schema)),
    )
    return [field[:_FIELD_CHARACTERS] for field in fields]


def embedded_texts(tool: Document) -> list[tuple[str, float]]:
    """The texts whose weighted vectors add up to the tool's vector.

    In a single text, a long description would drown the name, which says the most.
    """
    name = _spaced(tool.name)
    description = tool.description.strip()[:400]
    summary = next(iter(sentences(description)), "")[:200]
    parameters = ", ".join(map(_spaced, islice(_mapping(tool.schema.get("properties")), 10)))
    examples = tool.examples[:_EXAMPLES]
    weighted = [
        (name, 1.0),
        (description, 1.0),
        (f"{_spaced(tool.pack)} {name}: {summary} ({parameters})", 1.0),
        *((example, len(examples) ** -0.5) for example in examples),
    ]
    return [(text, weight) for text, weight in weighted if text]


def pack_text(tool: Document) -> str:
    """The text that says what a tool's pack is for."""
    return ": ".join(filter(None, (_spaced(tool.pack), tool.pack_description[:200])))


def _spaced(identifier: str) -> str:
    return " ".join(words(identifier))


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _schema_texts(schema: Mapping[str, Any]) -> Iterator[str]:
    """Parameter names, descriptions and choices, outermost first. Any schema may be malformed."""
    queue = deque([schema])
    for _ in range(_SCHEMA_NODES):
        if not queue:
            return
        node = queue.popleft()
        properties = _mapping(node.get("properties"))
        texts = (*properties, node.get("description"), *_list(node.get("enum")))
        yield from (text for text in texts if isinstance(text, str))
        children = [*properties.values(), *_mapping(node.get("$defs")).values()]
        children += [child for key in _SUBSCHEMAS if key in node for child in _list(node[key])]
        queue.extend(child for child in children if isinstance(child, Mapping))
