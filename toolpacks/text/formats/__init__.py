"""Reading and writing documents as plain values. Any loss is an error, or is named in `notes`."""

import json
import tomllib
from datetime import date, time
from math import isfinite
from typing import Any, Literal

from mcp_tools import ToolError
from toolpacks import _json
from toolpacks._csv import AMBIGUOUS
from toolpacks._json import exact_float, lossy
from toolpacks._limits import check_size, depth_limit
from toolpacks.text.formats.tables import CsvOptions, leaves, path_of, read_csv, write_csv

Format = Literal["json", "yaml", "toml", "csv"]
FORMAT_ERRORS = AMBIGUOUS | {
    "INVALID_DOCUMENT": "The text is not valid in its format, or repeats a key.",
    "LOSSY": "A value would be lost or changed.",
    "TOO_LARGE": "The document is nested too deeply, or expands too far.",
}


def read(text: str, format: Format, notes: list[str], csv: CsvOptions | None = None) -> Any:
    text = text.removeprefix("\ufeff")
    if format in ("yaml", "toml") and "#" in text:
        notes.append("Comments are not carried over.")
    try:
        with depth_limit():
            data = _read(text, format, notes, csv or CsvOptions())
            json.dumps(data, ensure_ascii=False).encode()  # An escape can spell half a character.
            return data
    except ValueError as error:
        raise ToolError(
            "INVALID_DOCUMENT",
            f"Not valid {format.upper()}: {str(error)[:500]}",
            next="Fix the text there, or name its real format.",
        ) from None


def write(
    data: Any,
    format: Format,
    notes: list[str],
    csv: CsvOptions | None,
    *,
    indent: int,
    sort_keys: bool,
) -> str:
    with depth_limit():
        _check_fit(data, format)
        if sort_keys:
            data = json.loads(json.dumps(data, sort_keys=True))
        match format:
            case "json":
                return _json.write(data, indent)
            case "yaml":
                from toolpacks.text.formats.yaml_core import write_yaml

                return write_yaml(data, indent)
            case "toml":
                import tomlkit

                return tomlkit.dumps(data)
            case "csv":
                return write_csv(data, csv or CsvOptions(), notes)


def _read(text: str, format: Format, notes: list[str], csv: CsvOptions) -> Any:
    match format:
        case "json":
            return _json.read(text)
        case "yaml":
            from toolpacks.text.formats.yaml_core import read_yaml

            return read_yaml(text, notes)
        case "toml":
            return _dates_as_text(tomllib.loads(text, parse_float=exact_float), notes)
        case "csv":
            return read_csv(text, csv, notes)


def _dates_as_text(value: Any, notes: list[str]) -> Any:
    match value:
        case dict():
            return {key: _dates_as_text(item, notes) for key, item in value.items()}
        case list():
            return [_dates_as_text(item, notes) for item in value]
        case date() | time():
            notes.append("Dates and times became ISO 8601 strings.")
            return value.isoformat()
    return value


def _check_fit(data: Any, format: Format) -> None:
    if format == "toml" and not isinstance(data, dict):
        raise lossy("A TOML document must be an object.", "Put the value under a key.")
    size = 0
    for path, value in leaves(data):
        size += len(path) + len(str(value))
        check_size(size)
        is_infinite = isinstance(value, float) and not isfinite(value)
        if (format == "toml" and value is None) or (format == "json" and is_infinite):
            raise lossy(
                f"{format.upper()} cannot hold the {json.dumps(value)} at {path_of(path)}.",
                "Remove or replace that value, or convert to YAML.",
            )
