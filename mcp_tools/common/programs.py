"""Finding the program that a command names, and getting arguments through a Windows batch file."""

import errno
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

_BATCH_ENDINGS = (".bat", ".cmd")
_WINDOWS_ENDINGS = (".com", ".exe", *_BATCH_ENDINGS)
_PLAIN_IN_CMD = re.compile(r"[\w#$*+./:?@\\-]+", re.ASCII)
_LINE_VARIABLE = "MCP_TOOLS_COMMAND_LINE"


def find_program(command: str, search_path: str, folder: Path) -> Path | None:
    """The program that `command` starts from `folder`, where `search_path` is the PATH.

    On Windows a bare name may also be in `folder`. That is tried last, where Windows itself tries
    it first, since it may be anyone's project.
    """
    name = os.path.expanduser(command)  # noqa: PTH111 (keeps "./")
    is_path = "/" in name or os.sep in name
    if sys.platform != "win32":
        found = shutil.which(folder.absolute() / name if is_path else name, path=search_path)
        return Path(found).absolute() if found else None
    # The `npx` that lies beside `npx.cmd` is a script for other shells.
    endings = ("",) if name.lower().endswith(_WINDOWS_ENDINGS) else _WINDOWS_ENDINGS
    places = [] if is_path else [entry.strip('"') for entry in search_path.split(";") if entry]
    files = (folder / place / f"{name}{ending}" for place in (*places, "") for ending in endings)
    return next((file.absolute() for file in files if os.path.isfile(file)), None)  # noqa: PTH113


def path_in(variables: Mapping[str, str], default: str) -> str:
    """The PATH among these variables, which people on Windows often write as `Path`."""
    return next((value for name, value in variables.items() if name.upper() == "PATH"), default)


def windows_command(program: Path, arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The words that start a program with exactly these arguments, and the variables they need.

    A batch file such as `npx.cmd` is run by cmd, to which `&`, `|` and `%NAME%` are syntax. So the
    line is quoted for cmd, and handed over in a variable, whose value cmd does not expand again.
    """
    if program.suffix.lower() not in _BATCH_ENDINGS:
        return [str(program), *arguments], {}
    if any("\n" in argument or "\r" in argument for argument in arguments):
        cause = "an argument has a line break, which Windows cannot pass to a batch file"
        raise OSError(errno.EINVAL, cause, str(program))
    cmd = Path(os.environ["SYSTEMROOT"], "System32", "cmd.exe")
    line = " ".join([f'"{program}"', *map(_quoted_for_cmd, arguments)])
    # /d skips the user's start-up commands, which may print, and /v:off keeps `!` plain.
    return [str(cmd), "/d", "/v:off", "/c", f"%{_LINE_VARIABLE}%"], {_LINE_VARIABLE: line}


def _quoted_for_cmd(argument: str) -> str:
    """A quote is doubled, since to cmd `\\"` would end the quoting. Backslashes before a quote are
    doubled for the program at the end, which halves them."""
    if _PLAIN_IN_CMD.fullmatch(argument):
        return argument
    escaped = re.sub(r'(\\+)(?="|\Z)', r"\1\1", argument).replace('"', '""')
    return f'"{escaped}"'
