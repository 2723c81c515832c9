"""What holds for every built-in pack that pyproject.toml declares."""

import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import anyio
import pytest

from mcp_tools import Config
from mcp_tools.authoring import check
from mcp_tools.authoring.reference import reference
from mcp_tools.authoring.targets import Finder

ROOT = Path(__file__).parents[2]
HEAVY = {
    *("bs4", "cronsim", "dateutil", "duckdb", "fastembed", "holidays", "markdown_it"),
    *("markdownify", "mpmath", "numpy", "pint", "qdrant_client", "regex", "yaml"),
}


async def built_in():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", sys.path.copy())
        return await Finder(Config(), AsyncExitStack()).find([str(ROOT)])


BUILT_IN = anyio.run(built_in)
each_pack = pytest.mark.parametrize("target", BUILT_IN, ids=lambda target: target.name)


@each_pack
async def test_it_passes_pack_check_with_the_default_search(target):
    report = await check(target)
    assert report.findings == []
    assert report.notes == []


@each_pack
def test_every_tool_has_two_example_requests(target):
    assert [tool.name for tool in target.pack.tools if len(tool.examples) < 2] == []


def test_there_are_at_least_sixty_tools():
    assert sum(len(target.pack.tools) for target in BUILT_IN) >= 60


async def test_the_reference_is_current():
    page = (ROOT / "docs" / "tools.md").read_text(encoding="utf-8")
    is_current = page == await reference(BUILT_IN, Config())
    assert is_current, "Run: uv run mcp-tools pack docs . > docs/tools.md"


@pytest.mark.slow
def test_importing_the_packs_loads_no_heavy_library():
    modules = [f"toolpacks.{target.name}" for target in BUILT_IN]
    code = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert loaded.issuperset(modules)
    assert HEAVY & loaded == set()
