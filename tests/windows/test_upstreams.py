import ctypes
import os
import sys

import pytest

from tests.support import error, gateway, value
from tests.windows.patience import LIMITS, TIMEOUTS

IS_WINE = hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")
AWKWARD = [
    "postgresql://h/db?a=1&b=2",
    "a|b",
    "<in>out",
    "^caret^",
    "(x)",
    "!PATH!",
    "two words",
    "",
    "C:\\ends with\\",
    '{"key": "a&b"}',
    'back\\"slash',
    "a=b;c,d",
    "Zoë 茶",
]


async def started(**table):
    async with gateway(servers={"up": TIMEOUTS | table}, limits=LIMITS) as opened:
        await opened.catalog.wait()
        return await opened.call("up__started", {})


async def test_every_argument_gets_through_a_batch_file_whole(launcher):
    assert value(await started(command=str(launcher), args=AWKWARD))["arguments"] == AWKWARD


@pytest.mark.skipif(IS_WINE, reason="wine's cmd expands a line twice, and Windows' does so once")
async def test_percent_signs_stay_text(launcher):
    arguments = ["p%40ss%20word", "100%", "%PATH%"]
    assert value(await started(command=str(launcher), args=arguments))["arguments"] == arguments


async def test_a_line_break_is_refused_only_for_a_batch_file(launcher):
    refusal = error(await started(command=str(launcher), args=["a\nb"]))
    assert "line break" in refusal["message"]
    direct = await started(
        command=sys.executable, args=[str(launcher.with_name("echo.py")), "a\nb"]
    )
    assert value(direct)["arguments"] == ["a\nb"]


@pytest.mark.parametrize("way", ["PATH", "Path", "cwd", "relative", "home"])
async def test_a_command_is_found_as_its_table_says(way, launcher, tmp_path, monkeypatch):
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    folder, path = launcher.parent, f"{launcher.parent};{os.environ['PATH']}"
    tables = {
        "PATH": {"command": "echo-server", "env": {"PATH": path}},
        "Path": {"command": "echo-server", "env": {"Path": path}},
        "cwd": {"command": "echo-server", "cwd": folder},
        "relative": {"command": f"./{folder.name}/echo-server.cmd", "cwd": tmp_path},
        "home": {"command": f"~\\{folder.name}\\echo-server"},
    }
    reply = value(await started(**tables[way]))
    assert reply["path"].startswith(str(folder)) == (way in ("PATH", "Path"))


async def test_a_projects_file_does_not_replace_a_program_on_the_path(launcher, tmp_path):
    (tmp_path / "echo-server.cmd").write_text("@exit 1\n")
    env = {"PATH": f"{launcher.parent};{os.environ['PATH']}"}
    assert value(await started(command="echo-server", cwd=tmp_path, env=env))["arguments"] == []


async def test_what_is_missing_is_named(launcher, tmp_path):
    assert "no-such-program" in error(await started(command="no-such-program"))["message"]
    homeless = await started(command=str(launcher), cwd=tmp_path / "gone")
    assert str(tmp_path / "gone") in error(homeless)["message"]
