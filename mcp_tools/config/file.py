"""Reading a config file, ours or a client's, so that every error names its place."""

import re
import tomllib
from pathlib import Path

from mcp_tools.errors import ConfigError
from mcp_tools.schemas.walk import MAX_DEPTH, TOO_DEEP
from mcp_tools.tool import Json

MAX_BYTES = 64 * 2**20
"""Claude Code keeps its history in the file that names its servers."""


# The parser takes memory by the square of a key's parts.
_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(rf"^[ \t\[]*+(?:{_PART}\.){{{MAX_DEPTH}}}", re.MULTILINE)


def read_text(file: Path, *, missing_ok: bool = False) -> str:
    """Exactly as it is written, with any byte order mark and its own line ends."""
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ConfigError(f"{file}: larger than {MAX_BYTES // 2**20} MiB, the limit.")
        return data.decode()
    except UnicodeDecodeError:
        raise ConfigError(f"{file}: not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        if missing_ok and isinstance(error, FileNotFoundError):
            return ""
        raise ConfigError(f"{file}: {error.strerror}") from None


def parse_toml(text: str) -> Json:
    text = text.removeprefix("\ufeff")
    if _DEEP_KEY.search(text):
        raise ValueError(TOO_DEEP)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except tomllib.TOMLDecodeError as error:
        if not str(error).endswith("(at end of document)"):
            raise
        last_line = text.rstrip().count("\n") + 1
        raise ValueError(f"{error}, line {last_line}") from None
