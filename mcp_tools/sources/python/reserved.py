"""The files of the gateway and of the clients, which packs are asked to leave alone."""

import site
import sys
from collections.abc import Iterator
from pathlib import Path

from mcp_tools.config import Config
from mcp_tools.home import Home
from mcp_tools.pack import Reserved
from mcp_tools.places import client_files


def reserved_paths(config: Config, home: Home) -> Reserved:
    homes = {home, Home.default()}
    own = [path for h in homes for path in (h.config_file, h.state, h.cache)]
    documents = [table.spec for table in config.apis.values() if isinstance(table.spec, Path)]
    return Reserved(
        private=(*own, *filter(None, [config.file]), *config.secret_files, *client_files()),
        read_only=(*_code(config), *documents),
    )


def _code(config: Config) -> Iterator[Path]:
    """Whoever can write what the gateway imports, compiled or not, can run anything."""
    yield from map(Path, {sys.prefix, sys.base_prefix, site.getusersitepackages()})
    for table in config.packs.values():
        if table.path:
            yield table.path
            yield table.path.parent / "__pycache__"
            yield from table.path.parent.glob("*.py")  # A pack may import the modules beside it.
