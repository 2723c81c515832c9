"""The standard library, set up for a machine with no files and one thread."""

import builtins
import hashlib
import hmac
import io
import linecache
import mimetypes
import os
import re
import sys
import time
import zlib
import zoneinfo
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module, resources
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_loader
from pathlib import Path
from typing import Any, NoReturn

_LOADED = """
    ast asyncio base64 bisect calendar collections copy csv dataclasses datetime decimal difflib
    email.message email.parser email.policy email.utils enum fnmatch fractions functools hashlib
    heapq hmac html.parser io itertools json math operator pathlib pprint random re secrets
    statistics string struct textwrap time tomllib traceback typing unicodedata urllib.parse uuid
    xml.etree.ElementTree zipfile _strptime encodings.ascii encodings.cp1252 encodings.latin_1
    encodings.utf_8_sig
"""
"""These are ready in the image. Any other is compiled when a script imports it."""

_LEFT_OUT = {"curses", "ensurepip", "idlelib", "pydoc_data", "tkinter", "turtledemo", "venv"}
_C_STRFTIME = time.strftime
_DIRECTIVE = re.compile(r"%[-_0]?[EO]?.?")
_SPELLINGS = {"%k": "%_H", "%l": "%_I", "%-k": "%-H", "%-l": "%-I", "%": "%%"}


class _Sources(MetaPathFinder, SourceLoader):  # type: ignore[misc]
    """Imports modules from a compressed copy of a folder."""

    def __init__(self, folder: Path) -> None:
        self._files = {
            str(file.relative_to(folder)): zlib.compress(file.read_bytes(), level=1)
            for file in folder.rglob("*.py")
            if _LEFT_OUT.isdisjoint(file.parts)
        }

    def find_spec(self, fullname: str, *_: object, **__: object) -> ModuleSpec | None:
        if self.get_filename(fullname) in self._files:
            return spec_from_loader(fullname, self)
        return None

    def get_filename(self, fullname: str) -> str:
        path = fullname.replace(".", "/")
        package = f"{path}/__init__.py"
        return package if package in self._files else f"{path}.py"

    def get_data(self, path: str) -> bytes:
        return zlib.decompress(self._files[path])


def _keep_time_zones() -> None:
    data = resources.files("tzdata")
    names = (data / "zones").read_text().split()
    zones = {name: (data / "zoneinfo" / name).read_bytes() for name in names}

    def load(key: str) -> io.BytesIO:
        if key not in zones:
            raise zoneinfo.ZoneInfoNotFoundError(f"No time zone found with key {key}")
        return io.BytesIO(zones[key])

    zoneinfo.reset_tzpath([])
    zoneinfo._common.load_tzdata = load  # type: ignore[assignment]
    zoneinfo.available_timezones = lambda: set(zones)


def _keep_modules() -> None:
    for name in _LOADED.split():
        import_module(name)
    sys.meta_path[sys.meta_path.index(PathFinder)] = _Sources(Path(linecache.__file__).parent)


def _no_files(*_: object, **__: object) -> NoReturn:
    """Refuse file access. `exists` and `glob` would take an `OSError` for a missing file."""
    raise RuntimeError("A script has no files")


def _submit(_: object, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
    """There is one thread, so a pool does each piece of work as it is submitted."""
    future: Future[Any] = Future()
    try:
        future.set_result(work(*args, **kwargs))
    except Exception as error:
        future.set_exception(error)
    return future


def _strftime(format: str, *moment: time.struct_time) -> str:
    """`time.strftime`, which dates use too. This C library gives no text for what it lacks."""

    def known(found: re.Match[str]) -> str:
        directive = _SPELLINGS.get(found[0], found[0])
        if directive == "%P":
            return _C_STRFTIME("%p", *moment).lower()
        if directive not in ("%z", "%Z") and not _C_STRFTIME(directive, *moment):
            raise ValueError(f"Invalid format string: there is no {directive}")
        return directive

    return _C_STRFTIME(_DIRECTIVE.sub(known, format), *moment)


def _pbkdf2_hmac(
    hash_name: str, password: bytes, salt: bytes, iterations: int, dklen: int | None = None
) -> bytes:
    """`hashlib.pbkdf2_hmac`, by RFC 8018. CPython has it only with OpenSSL."""
    keyed = hmac.new(password, digestmod=hash_name)
    if dklen is None:
        dklen = keyed.digest_size
    if iterations < 1:
        raise ValueError("iteration value must be greater than 0.")
    if dklen < 1:
        raise ValueError("key length must be greater than 0.")
    key = b""
    while len(key) < dklen:
        number = len(key) // keyed.digest_size + 1
        link, block = b"".join([salt, number.to_bytes(4)]), 0
        for _ in range(iterations):
            mac = keyed.copy()
            mac.update(link)
            link = mac.digest()
            block ^= int.from_bytes(link)
        key += block.to_bytes(keyed.digest_size)
    return key[:dklen]


def prepare() -> None:
    """Runs once, as the image is built, while the files can still be read."""
    _keep_time_zones()
    _keep_modules()
    # These would look for files when a script first guesses a media type or formats a traceback.
    mimetypes.init()
    linecache.updatecache = lambda *_: []
    linecache.checkcache = lambda *_: None
    builtins.open = io.open = _no_files
    for name in ("access", "listdir", "lstat", "open", "scandir", "stat"):
        setattr(os, name, _no_files)
    ThreadPoolExecutor.submit = _submit  # type: ignore[method-assign]
    time.strftime = _strftime  # type: ignore[assignment]
    hashlib.pbkdf2_hmac = _pbkdf2_hmac  # type: ignore[assignment]
