from tests.support import error
from tests.support.imports import without_its_dll
from tests.toolpacks.rooted import fill, rooted
from toolpacks.data import pack


async def test_a_missing_c_runtime_is_named_with_its_cure(tmp_path, monkeypatch):
    without_its_dll("duckdb", monkeypatch)
    async with rooted(pack, fill(tmp_path / "root", {"a.csv": "n\n1\n"})) as tools:
        failure = error(await tools.result("preview", file="a.csv"))
    assert "Visual C++ runtime" in failure["next"]
