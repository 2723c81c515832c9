"""A pack's own environment, which uv makes: the pack, its dependencies and the SDK.

The gateway is not installed in it. A small module there loads the gateway's own copy of the pack
API, so both always have the same version.
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import PackagePath, distributions, requires
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
import tomlkit
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from mcp_tools.common.text import digest, quote, without_login
from mcp_tools.config import ServerConfig
from mcp_tools.config.packages import Package
from mcp_tools.errors import Code, ToolError
from mcp_tools.pack.loading import ENTRY_POINT_GROUP
from mcp_tools.tool import Json
from mcp_tools.version import DISTRIBUTION

RUNTIME = ("anyio", "docstring-parser", "httpx2", "mcp", "packaging", "pydantic")
"""What a pack's process needs of the gateway's dependencies."""
INSTALL_SECONDS = 600
_OWN_CODE = Path(__file__).parents[2] / "__init__.py"

_LOADER = '''"""Stands for the gateway's own package, but not for the libraries beside that."""

import os
import sys
from importlib.util import module_from_spec, spec_from_file_location

spec = spec_from_file_location(__name__, os.environ["MCP_TOOLS_CODE"])
sys.modules[__name__] = module_from_spec(spec)
spec.loader.exec_module(sys.modules[__name__])
'''


@dataclass(frozen=True, kw_only=True)
class Environment:
    folder: Path
    distribution: str
    version: str
    entry_points: dict[str, str]
    """For each pack in the distribution, its module and name."""
    fingerprint: str
    """The same for environments with the same code."""
    runtime: list[str]
    """The requirements of the gateway that it was made for."""

    @property
    def python(self) -> Path:
        return _python(self.folder)

    @property
    def release(self) -> str:
        return f"{self.distribution} {self.version}"

    def entry_point(self, name: str) -> str:
        """The entry point of the pack of this name. A distribution's only pack has any name."""
        if name in self.entry_points:
            return self.entry_points[name]
        if len(self.entry_points) == 1:
            return next(iter(self.entry_points.values()))
        packs = ", ".join(self.entry_points)
        raise _not_installed(f"{self.distribution} has no pack named {name}. It has {packs}.")

    def program(self, name: str, cwd: Path) -> ServerConfig:
        """The pack's process, as a stdio server's table would give it."""
        return ServerConfig(
            command=str(self.python),
            # -P keeps modules in the working folder, which may be anyone's, off the path.
            args=["-P", "-m", "mcp_tools.pack.worker", self.entry_point(name)],
            env={"MCP_TOOLS_CODE": str(_OWN_CODE)},
            cwd=cwd,
            mode="legacy",
        )


@cache
def runtime() -> list[str]:
    declared = requires(DISTRIBUTION) or ()
    return sorted(each for each in declared if Requirement(each).name in RUNTIME)


async def create(folder: Path, package: Package) -> Environment:
    """Install a package in an empty folder.

    It is installed alone first. That shows which distribution it is, and fixes its version: uv
    would silently take an older one if the dependencies of the newest could not be met.
    """
    if package.path and not package.path.exists():
        raise _not_installed(f"There is no {package.path}.")
    with _scratch() as scratch:
        if package.path and package.path.suffix == ".whl":
            package = replace(package, requirement=_copy_of_wheel(package.path, scratch).as_uri())
        elif "#" in str(package.path):
            raise _not_installed(f"uv cannot read a path with a # in it. Move {package.path}.")
        await _uv(scratch, ["venv", "--no-project", "--python", sys.executable, str(folder)])
        site = [str(_site(folder))]
        if package.name and await _is_found_elsewhere(package.name, package, folder, scratch):
            raise _not_installed(
                f"Your settings for uv offer {package.name} from somewhere other than its index. "
                "Take it out of their find-links, or remove their no-sources or its override."
            )
        await _install(folder, scratch, package, options=["--no-deps", "--refresh"])
        entries = [e for own in distributions(path=site) for e in own.entry_points]
        packs = {e.name: e.value for e in entries if e.group == ENTRY_POINT_GROUP}
        if not packs:
            raise _not_installed(
                f'It names no pack under [project.entry-points."{ENTRY_POINT_GROUP}"].'
            )
        (own,) = distributions(path=site)
        name, version = own.name, own.version
        await _install(folder, scratch, package, runtime(), [f"{name}=={version}"])
    (_site(folder) / "mcp_tools.py").write_text(_LOADER, "utf-8")
    installed = list(distributions(path=site))
    releases = sorted((each.name, each.version) for each in installed)
    files = (file for each in installed for file in each.files or ())
    code = sorted((str(file), str(file.hash)) for file in files if _is_code(file))
    return Environment(
        folder=folder,
        distribution=name,
        version=version,
        entry_points=packs,
        fingerprint=digest(packs, releases, code),
        runtime=runtime(),
    )


async def with_runtime(environment: Environment, package: Package) -> Environment:
    """Give it what this gateway needs, after an upgrade. The pack itself stays as it is."""
    folder = environment.folder
    (own,) = distributions(name=environment.distribution, path=[str(_site(folder))])
    with _scratch() as scratch:
        await _install(folder, scratch, Package("", package.index), runtime(), own.requires or ())
    return replace(environment, runtime=runtime())


@contextmanager
def _scratch() -> Iterator[Path]:
    """A private folder for uv to run in, so that no other project's settings apply."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def _copy_of_wheel(wheel: Path, folder: Path) -> Path:
    """A copy that uv takes: it refuses a browser's `name (1).whl`, and a path with a `#`."""
    return shutil.copyfile(wheel, folder / re.sub(r" ?\(\d+\)(?=\.whl)", "", wheel.name))


async def _install(
    folder: Path,
    scratch: Path,
    package: Package,
    others: Sequence[str] = (),
    constraints: Sequence[str] = (),
    options: Sequence[str] = (),
) -> None:
    """Install a package and other requirements, whatever the user's own settings for uv say.

    They are passed in files, since anyone can read a password on a command line.
    """
    project: Json = {"name": "environment", "version": "0", "dependencies": []}
    settings: Json = {"no-sources": False, "pip": {"no-sources": False}}
    indexes = [package.index] if package.index else []
    if package.name:  # Only a project can tie a name to one index.
        project["dependencies"] = [package.requirement]
        settings["index"] = [{"name": "mcp-tools-pack", "url": package.index}]
        settings["sources"] = {package.name: {"index": "mcp-tools-pack"}}
        indexes.append(_dead_end(package.name, scratch))
    listed = others if package.name else [package.requirement, *others]
    files = {
        "pyproject.toml": [tomlkit.dumps({"project": project, "tool": {"uv": settings}})],
        "requirements.txt": ["-c constraints.txt", *listed],
        "constraints.txt": constraints,
        # The gateway is in no registry, so what one has under its names is a stranger's.
        "excludes.txt": [DISTRIBUTION, "mcp-tools"],
    }
    for name, lines in files.items():
        (scratch / name).write_text("\n".join(lines), "utf-8")
    words = ["pip", "install", "--python", str(_python(folder)), "--index-strategy", "first-index"]
    words += ["-r", "pyproject.toml", "-r", "requirements.txt", "--excludes", "excludes.txt"]
    await _uv(scratch, [*words, *options], indexes)


async def _is_found_elsewhere(name: str, package: Package, folder: Path, scratch: Path) -> bool:
    """Whether uv finds a name even when its index has no version of it.

    Where a user's settings untie the name from its index, uv also takes it from their find-links,
    and no option turns that off.
    """
    nowhere = replace(package, index=_dead_end(name, scratch))
    try:
        await _install(folder, scratch, nowhere, options=["--no-deps", "--refresh", "--dry-run"])
    except ToolError:
        return False
    return True


def _dead_end(name: str, scratch: Path) -> str:
    """The URL of an index that has this name, and no version of it.

    Some of a user's settings for uv untie a name from its index. uv still stops at the first index
    that has the name, so with this one second, it reaches no other.
    """
    index = scratch / "dead-end"
    page = index / canonicalize_name(name) / "index.html"
    page.parent.mkdir(parents=True, exist_ok=True)
    page.touch()
    return index.as_uri()


async def _uv(scratch: Path, words: list[str], first_indexes: Sequence[str] = ()) -> None:
    variables = {k: v for k, v in os.environ.items() if not k.startswith("UV_NO_SOURCES")}
    variables.setdefault("UV_SYSTEM_CERTS", "1")  # An organisation's own authority is there.
    if first_indexes:
        # An index in this variable is searched before all others. Spaces separate them.
        indexes = [index.replace(" ", "%20") for index in first_indexes]
        variables["UV_INDEX"] = " ".join([*indexes, *variables.get("UV_INDEX", "").split()])
    with anyio.move_on_after(INSTALL_SECONDS):
        done = await anyio.run_process(
            [find_uv_bin(), "--quiet", "--color", "never", *words],
            stdin=subprocess.DEVNULL,
            cwd=scratch,
            env=variables,
            check=False,
        )
        if done.returncode:
            lines = without_login(done.stderr.decode(errors="replace")).splitlines()
            lines = [line for line in lines if "--index-strategy" not in line]  # Unsafe advice.
            said = " ".join(lines[:3] + lines[3:][-10:])  # A failed build ends with its cause.
            raise _not_installed(f"uv said: {quote(said, 2_000)}")
        return
    raise _not_installed(f"uv did not finish within {INSTALL_SECONDS} s.")


def _is_code(file: PackagePath) -> bool:
    """Whether it is neither metadata nor a command, which vary with the environment's folder."""
    return file.parts[0] != ".." and not file.parts[0].endswith(".dist-info")


def _python(folder: Path) -> Path:
    return folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def _site(folder: Path) -> Path:
    """Its site-packages. It is searched for, since a later gateway may run another Python."""
    return next(folder.glob("[Ll]ib/**/site-packages"))


def _not_installed(cause: str) -> ToolError:
    return ToolError(
        Code.SOURCE_UNAVAILABLE,
        f"It cannot be installed. {cause}",
        next="Tell the user. Its package must be fixed, or be within reach.",
        retryable=True,
    )
