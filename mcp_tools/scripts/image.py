"""The sandbox's image: CPython and `guest/`, built from Python packages and compiled, once.

It is native code, so it is kept in the cache folder, which no pack may write. A process of its own
builds it, since that takes seconds and hundreds of megabytes.
"""

import os
import platform
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib import metadata, resources
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
import anyio.to_thread

from mcp_tools.common.tasks import background
from mcp_tools.common.text import digest, shorten
from mcp_tools.errors import Code, ToolError

if TYPE_CHECKING:
    import wasmtime

_PACKAGE = Path(__file__).parents[1]
_GUEST = _PACKAGE / "scripts" / "guest"
_QUIET_SECONDS = 5
"""How long a build in the background waits, so that starting servers get the processors first."""
_PROGRESS_SECONDS = 1
_UNUSED_SECONDS = 30 * 24 * 3600
"""How long another version's image is kept, since that version may be in use beside this one."""


class Image:
    """The image for this version and this machine."""

    def __init__(self, cache: Path) -> None:
        self._folder = cache / "sandbox"
        self._name = ""
        self._building = anyio.Lock()

    async def prepare(self) -> None:
        """Build it ahead of the first script, which will report any failure."""
        await anyio.sleep(_QUIET_SECONDS)
        with suppress(ToolError):
            await self.file()

    async def file(self, on_wait: Callable[[], Awaitable[None]] | None = None) -> Path:
        """Its path, once it is built. `on_wait` is called every second until then."""
        self._name = self._name or await anyio.to_thread.run_sync(_file_name)
        file = self._folder / self._name
        if file.exists():
            return file
        async with background() as tasks:
            if on_wait:
                tasks.start_soon(_repeat, on_wait)
            async with self._building:
                if not file.exists():
                    await _build_in_a_process(file)
        return file


def new_engine() -> "wasmtime.Engine":
    """An engine to compile or to run an image. Both must have the same settings."""
    import wasmtime

    config = wasmtime.Config()
    config.epoch_interruption = True
    config.max_wasm_stack = 2 * 2**20  # The most that wasmtime takes.
    return wasmtime.Engine(config)


def unavailable(cause: str) -> ToolError:
    return ToolError(
        Code.NOT_CONFIGURED,
        f"Scripts are unavailable: {shorten(cause, 500)}",
        next="Make the calls one by one, with name and arguments, and tell the user.",
    )


def _sources() -> list[Path]:
    files = [*_GUEST.glob("*.py"), *_GUEST.glob("*.wit"), _PACKAGE / "common" / "exact_json.py"]
    return sorted(files)


def _file_name() -> str:
    try:
        versions = [metadata.version(name) for name in ("componentize-py", "wasmtime", "tzdata")]
    except metadata.PackageNotFoundError as error:
        raise unavailable(f"their sandbox needs {error.name}, which is not installed.") from None
    texts = [file.read_text(encoding="utf-8") for file in (Path(__file__), *_sources())]
    return f"{digest(versions, texts, sys.platform, platform.machine())[:24]}.cwasm"


async def _repeat(report: Callable[[], Awaitable[None]]) -> None:
    while True:
        await report()
        await anyio.sleep(_PROGRESS_SECONDS)


async def _build_in_a_process(file: Path) -> None:
    command = [sys.executable, "-P", "-c", f"from {__name__} import build; build()", str(file)]
    try:
        async with await anyio.open_process(command, stdout=subprocess.DEVNULL) as process:
            assert process.stderr is not None
            said = b"".join([chunk async for chunk in process.stderr])
            await process.wait()
    except OSError as error:
        raise unavailable(f"their sandbox could not be built. {error}") from None
    if not file.exists():
        lines = said.decode(errors="replace").splitlines()
        cause = lines[-1] if lines else f"Exit status {process.returncode}."
        raise unavailable(f"their sandbox could not be built. {cause}")


def build() -> None:
    """Build the image that the command line names, unless another process does so first.

    It is moved into place whole, so a kill leaves only a scratch folder, which the next one clears.
    """
    from filelock import FileLock

    file = Path(sys.argv[1])
    threading.Thread(target=_exit_with_the_gateway, daemon=True).start()
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(file.parent / "lock"):
        if file.exists():
            return
        scratch = file.parent / "scratch"
        shutil.rmtree(scratch, ignore_errors=True)
        _compile(_componentize(scratch)).replace(file)
        shutil.rmtree(scratch, ignore_errors=True)
        for old in file.parent.glob("*.cwasm"):
            if old.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                with suppress(OSError):  # Windows keeps a file that is in use.
                    old.unlink()


def _exit_with_the_gateway() -> None:
    os.read(0, 1)
    os._exit(1)


def _componentize(scratch: Path) -> Path:
    """Start CPython in WebAssembly, import the guest, and save the memory as it then is."""
    import componentize_py

    code = scratch / "code"
    shutil.copytree(str(resources.files("tzdata")), code / "tzdata")
    for source in _sources():
        copy = code / source.relative_to(_PACKAGE.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy)
    # It would otherwise search our own packages, and unpack CPython where a kill would leave it.
    (scratch / "lib" / "python" / "site-packages").mkdir(parents=True)
    os.environ.update(dict.fromkeys(["VIRTUAL_ENV", "TMPDIR", "TMP"], str(scratch)))
    component = scratch / "component.wasm"
    sys.argv[1:] = [
        *("--quiet", "--wit-path", str(_GUEST / "host.wit")),
        *("componentize", "mcp_tools.scripts.guest.main"),
        *("--python-path", str(code), "--output", str(component)),
    ]
    componentize_py.script()
    return component


def _compile(component: Path) -> Path:
    from wasmtime.component import Component

    compiled = component.with_suffix(".cwasm")
    with compiled.open("wb") as stream:
        stream.write(Component.from_file(new_engine(), component).serialize())
        stream.flush()
        os.fsync(stream.fileno())
    return compiled
