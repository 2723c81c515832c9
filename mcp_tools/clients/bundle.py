"""An `.mcpb` bundle, which Claude Desktop installs with one click.

It holds this installation's own code as a project. The app's uv fetches Python and the
dependencies, so one bundle serves every platform.
"""

import io
import json
from collections.abc import Iterator
from importlib import resources
from importlib.metadata import Distribution, distribution
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import tomlkit

from mcp_tools.clients.known import NAME
from mcp_tools.pack.loading import ENTRY_POINT_GROUP
from mcp_tools.tool import Json
from mcp_tools.version import DISTRIBUTION, VERSION

_PACKAGES = ("mcp_tools", "toolindex", "toolpacks")

_LAUNCHER = '''\
"""Serves the gateway. The arguments are the folders from the settings page."""

import sys

from mcp_tools.cli import main

sys.argv[1:] = ["serve", *(f"--root={folder}" for folder in sys.argv[1:] if folder)]
main()
'''


def build_bundle() -> bytes:
    """The zip file. It holds none of the user's config or state, so it can be passed on."""
    installed = distribution(DISTRIBUTION)
    files = {
        "manifest.json": json.dumps(_manifest(installed), indent=2).encode(),
        "pyproject.toml": tomlkit.dumps(_project(installed)).encode(),
        "server.py": _LAUNCHER.encode(),
        "LICENSE": (installed.read_text("licenses/LICENSE") or "").encode(),
        **dict(_code()),
    }
    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            member = ZipInfo(name)  # Undated, so that the same code gives the same bytes.
            member.external_attr = 0o100644 << 16
            archive.writestr(member, content, ZIP_DEFLATED)
    return buffer.getvalue()


def _manifest(installed: Distribution) -> Json:
    # It names no runtime under `compatibility`: the app would then demand a Python of the system's.
    return {
        "manifest_version": "0.4",
        "name": NAME,
        "version": VERSION,
        "description": installed.metadata["Summary"],
        "author": {"name": NAME},
        "license": "MIT",
        "server": {
            "type": "uv",
            "entry_point": "server.py",
            "mcp_config": {
                "command": "uv",
                "args": [
                    *("run", "--directory", "${__dirname}"),
                    *("server.py", "${user_config.folders}"),
                ],
            },
        },
        "tools_generated": True,
        "user_config": {
            "folders": {
                "type": "directory",
                "multiple": True,
                "title": "Folders",
                "description": "The files, git and data tools may read and change what is in "
                "these folders. With none, those tools are off.",
                "default": [],  # Without one, the app passes the placeholder itself.
            }
        },
    }


def _project(installed: Distribution) -> Json:
    packs = installed.entry_points.select(group=ENTRY_POINT_GROUP)
    return {
        "project": {
            "name": installed.name,
            "version": VERSION,
            "requires-python": installed.metadata["Requires-Python"],
            "dependencies": [need for need in installed.requires or () if "extra ==" not in need],
            "entry-points": {ENTRY_POINT_GROUP: {pack.name: pack.value for pack in packs}},
        },
        "build-system": {"requires": ["hatchling"], "build-backend": "hatchling.build"},
        "tool": {"hatch": {"build": {"packages": list(_PACKAGES)}}},
    }


def _code() -> Iterator[tuple[str, bytes]]:
    for package in _PACKAGES:
        folder = Path(str(resources.files(package)))
        for file in sorted(folder.rglob("*")):
            name = file.relative_to(folder.parent)
            if file.is_file() and not any(part.startswith((".", "__pyc")) for part in name.parts):
                yield name.as_posix(), file.read_bytes()
