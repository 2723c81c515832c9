import stat

import pytest

from tests.toolpacks.rooted import fill, rooted
from toolpacks.files import pack


@pytest.fixture
def root(tmp_path):
    return fill(tmp_path / "root", {"a.txt": "a", "sub/b.txt": "b", "sub/deep/c.txt": "c"})


def names(folder):
    return sorted(path.name for path in folder.iterdir())


async def test_what_is_read_only_can_be_copied_and_deleted(root):
    for name in ("a.txt", "sub/deep/c.txt", "sub/deep"):
        (root / name).chmod(stat.S_IREAD)
    async with rooted(pack, root) as tools:
        await tools.json("copy", source="a.txt", destination="copy.txt")
        await tools.json("delete", path="a.txt")
        await tools.json("delete", path="sub", recursive=True)
    assert names(root) == ["copy.txt"]


async def test_a_name_can_change_only_its_case(root):
    async with rooted(pack, root) as tools:
        moved = await tools.json("move", source="a.txt", destination="A.txt")
        await tools.json("move", source="sub", destination="Sub")
        assert await tools.code("move", source="A.txt", destination="sub/B.TXT") == "CONFLICT"
        assert await tools.code("copy", source="A.txt", destination="a.txt") == "CONFLICT"
    assert moved == {"moved": "a.txt", "to": "A.txt"}
    assert names(root) == ["A.txt", "Sub"]
    assert (root / "sub/b.txt").read_text() == "b"


async def test_a_glob_takes_backslashes(root):
    async with rooted(pack, root) as tools:
        for glob in ("sub\\*.txt", ".\\sub\\*.txt"):
            found = await tools.text("find_files", glob=glob)
            assert "sub/b.txt" in found
            assert "c.txt" not in found
        assert "sub/deep/c.txt" in await tools.text("find_files", glob="**\\deep\\*")
