"""The product as a Windows program. On Linux, `.ci/windows` runs these under wine."""

import shutil
import sys

import pytest

from tests.support import MOCKS

collect_ignore_glob = [] if sys.platform == "win32" else ["test_*.py"]


@pytest.fixture
def launcher(tmp_path):
    """A batch file like those that npm writes, beside its twin for other shells."""
    (folder := tmp_path / "R&D tools (x86)").mkdir()
    shutil.copy(MOCKS.parent / "windows" / "echo.py", folder)
    (folder / "echo-server").write_text("#!/bin/sh\n")
    (folder / "echo-server.cmd").write_text(f'@echo off\n"{sys.executable}" "%~dp0echo.py" %*\n')
    return folder / "echo-server.cmd"
