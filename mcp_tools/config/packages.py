"""The `package` and `index` of a pack's table: where its code comes from."""

import re
from dataclasses import dataclass
from os.path import expanduser
from pathlib import Path
from typing import Self

from packaging.requirements import InvalidRequirement, Requirement

from mcp_tools.common.text import digest, without_login
from mcp_tools.config.sources import PackConfig
from mcp_tools.config.team import secure_url

_KEYS = {"package", "index"}

_URL = re.compile(r"[a-z][a-z+]+://")
_PATH = re.compile(r"[.~]|[^@]*([/\\]|\.(whl|tar\.gz|zip)\Z)")
_FORMS = "write the path of a wheel or a folder, a git+https:// URL, or a name such as acme==2.1"
_NEEDS_INDEX = (
    "a name needs the index that it is published on, since a stranger may own it on a public one"
)


@dataclass(frozen=True)
class Package:
    """Something that uv can install."""

    requirement: str
    index: str | None = None
    """Where its name is looked up, and its dependencies first."""
    name: str | None = None
    """Set if it is looked up by name."""
    path: Path | None = None
    """Set if it is a file or a folder."""

    @classmethod
    def of(cls, table: PackConfig, config_file: Path | None) -> Self:
        folder = config_file.parent if config_file else Path.cwd()
        return cls.parse(table.settings.get("package"), table.settings.get("index"), folder)

    @classmethod
    def parse(cls, package: object, index: object, folder: Path) -> Self:
        """Read the two values. Paths start at `folder`. Raises `ValueError`."""
        if not isinstance(package, str) or not package.isprintable():
            raise ValueError(_FORMS)
        if index is not None and not (isinstance(index, str) and index.isprintable()):
            raise ValueError("its index must be a URL")
        index = _secure(index, "its index") if index else None
        if _URL.match(package):
            return cls(_secure(package, "a URL"), index)
        if is_path(package):
            path = folder.absolute() / expanduser(package)  # noqa: PTH111 (never raises)
            return cls(path.as_uri(), index, path=path)
        try:
            requirement = Requirement(package)
        except InvalidRequirement:
            raise ValueError(_FORMS) from None
        if requirement.url:
            _secure(requirement.url, "a URL")
            return cls(package, index)
        if not index:
            raise ValueError(_NEEDS_INDEX)
        return cls(package, index, name=requirement.name)

    @property
    def shown(self) -> str:
        return str(self.path) if self.path else without_login(self.requirement)

    @property
    def identity(self) -> str:
        """A digest of the requirement and index. Rotating a password does not change it."""
        return digest(without_login(self.requirement), without_login(self.index or ""))


def without_package(table: PackConfig) -> PackConfig:
    """The rest of a table. Keys and approvals are bound to it, and so outlast an update."""
    rest = {key: value for key, value in table if key not in _KEYS}
    return PackConfig.model_construct(table.model_fields_set - _KEYS, **rest)


def is_path(package: str) -> bool:
    return not _URL.match(package) and bool(_PATH.match(package))


def _secure(url: str, what: str) -> str:
    """The URL, if nobody can change the code on its way from there. Raises `ValueError`."""
    plain = without_login(url).removeprefix("git+")
    if not (plain.startswith("file://") or url.startswith("git+ssh://")):
        try:
            secure_url(plain)
        except ValueError as error:
            raise ValueError(f"{what} {error}") from None
    return url
