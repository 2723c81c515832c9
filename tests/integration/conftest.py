import subprocess
from pathlib import Path

import pytest
from filelock import FileLock

from tests.integration.real_servers import SERVERS
from tests.support import require

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def node_modules(tmp_path_factory):
    """The packages in package-lock.json, installed on first use."""
    npm = require("npm")
    marker = HERE / "node_modules" / ".package-lock.json"
    with FileLock(tmp_path_factory.getbasetemp().parent / "npm.lock"):
        if not marker.exists() or marker.stat().st_mtime < (HERE / marker.name[1:]).stat().st_mtime:
            subprocess.run([npm, "ci", "--ignore-scripts"], cwd=HERE, check=True)
    return HERE / "node_modules"


@pytest.fixture(scope="session")
def npm_server(node_modules):
    def table(name, *arguments, **rest):
        script = node_modules / "@modelcontextprotocol" / f"server-{name}" / "dist" / "index.js"
        return {"command": require("node"), "args": [*map(str, (script, *arguments))], **rest}

    return table


@pytest.fixture(scope="session")
def pypi_server():
    """Each in an environment of its own, since it may need another version of the SDK."""

    def table(requirement, sdk, *arguments):
        command = [require("uv"), "tool", "run", "--from", requirement, "--with", sdk]
        where = f"import shutil; print(shutil.which({requirement.partition('==')[0]!r}))"
        script = subprocess.check_output([*command, "python", "-c", where], text=True).strip()
        return {"command": script, "args": list(arguments)}

    return table


@pytest.fixture(scope="session")
def git_server(pypi_server):
    return pypi_server(SERVERS["git"].package, SERVERS["git"].sdk)
