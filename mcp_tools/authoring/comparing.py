"""The part of `pack check` that compares a pack with its last version."""

from contextlib import suppress
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from mcp_tools.authoring.changes import changes_between
from mcp_tools.authoring.checks import Finding, Report, Rule
from mcp_tools.authoring.targets import Finder, Target, UnavailableError
from mcp_tools.errors import ToolError
from mcp_tools.sources.configured import packaged
from mcp_tools.sources.python.source import listing_of


async def compare(target: Target, report: Report, finder: Finder, against: str | None) -> None:
    """Add the changes to the report. A breaking one is a finding, unless the version says so."""
    if target.pack is None:
        return
    try:
        last = await _last_version(target, finder, against)
        if last is None:
            return
        if last.pack is None:
            raise UnavailableError(last.failure)
    except (ToolError, UnavailableError) as error:
        cause = error.message if isinstance(error, ToolError) else str(error)
        message = finder.config.secrets.mask(f"Its last version cannot be read. {cause}")
        if against:
            report.findings.append(Finding(Rule.UNAVAILABLE, target.name, message))
        else:
            report.notes.append(message)
        return
    changes = changes_between(listing_of(last.pack).tools, listing_of(target.pack).tools)
    is_announced = _series(target.version) > _series(last.version)
    for change in changes:
        subject = f"{target.name}__{change.tool}"
        message = f"Since {last.version}: {change.message}"
        if change.is_breaking and not is_announced:
            report.findings.append(Finding(Rule.BREAKING, subject, message))
        else:
            report.notes.append(f"{subject} {message}")
    if not changes:
        report.notes.append(f"Its tools are as in {last.version}.")


async def _last_version(target: Target, finder: Finder, against: str | None) -> Target | None:
    """The version to compare with: `against`, or a project's last wheel, or the one in force."""
    spec = against or (target.folder and _last_wheel(target.folder / "dist", target.version))
    if spec:
        found = await finder.built_from(spec)
    elif target.folder and target.name in packaged(finder.config):
        found = await finder.find([target.name])
    else:
        return None
    same = [each for each in found if each.name == target.name]
    if len(same or found) > 1:
        raise UnavailableError(f"It has no pack named {target.name}.")
    return (same or found)[0]


def _last_wheel(folder: Path, version: str | None) -> Path | None:
    """The newest wheel of an earlier version, or else of this one, in case it was not raised."""
    wheels = {}
    for wheel in folder.glob("*.whl"):
        with suppress(InvalidWheelFilename, InvalidVersion):
            built = parse_wheel_filename(wheel.name)[1]
            if version is None or built <= Version(version):
                wheels[built] = wheel
    earlier = [built for built in wheels if version is None or built != Version(version)]
    return wheels[max(earlier or wheels)] if wheels else None


def _series(version: str | None) -> tuple[int, int]:
    """What must rise for a breaking change: the major version, or before 1.0 the minor one."""
    try:
        number = Version(version or "0")
    except InvalidVersion:
        return 0, 0
    return number.major, 0 if number.major else number.minor
