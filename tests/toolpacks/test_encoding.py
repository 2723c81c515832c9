import pytest

from mcp_tools import ToolError
from tests.support import error, text, value
from tests.toolpacks.rooted import all_rooted, fill
from toolpacks._encoding import codec_of, decode


def read(data, encoding="utf-8"):
    return decode(data, encoding, name="a.csv", code="NOT_TEXT")


@pytest.mark.parametrize(
    ("line", "saved_as", "offered"),
    [
        ("朱镕基,北京", "gbk", "gbk"),
        ("髙橋,①東京", "cp932", "shift_jis"),
        ("Иванов,Москва", "cp1251", "cp1251"),
        ("Łódź,Dvořák", "cp1250", "cp1250"),
        ("Zoë,5 €", "cp1252", "cp1252"),
        ("똠방각하,서울", "cp949", "euc-kr"),
    ],
)
def test_one_retry_settles_a_legacy_encoding(line, saved_as, offered):
    text = f"name,city\r\n{line}\r\nx,y\r\n"
    with pytest.raises(ToolError, match="line 2") as caught:
        read(text.encode(saved_as))
    assert caught.value.details["readings"][offered] == line
    assert read(text.encode(saved_as), offered).text == text


@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_byte_order_mark_wins_and_is_kept(codec):
    data = "\ufeffZoë".encode(codec)
    found = read(data, "cp1251")
    assert found.text == "Zoë"
    assert found.bom + found.text.encode(found.codec) == data


@pytest.mark.parametrize("data", [b"PK\x03\x04\x00\x00", b"\x89PNG\x00"])
def test_a_binary_file_is_not_text(data):
    with pytest.raises(ToolError, match="zero bytes"):
        read(data)


@pytest.mark.parametrize("name", ["klingon", "base64", ""])
def test_a_name_must_be_that_of_a_text_encoding(name):
    with pytest.raises(ValueError, match="not an encoding"):
        codec_of(name)


NAMES = "name\nMüller\n"


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("files__read_file", {"path": "a.csv"}),
        ("files__append_to_file", {"path": "a.csv", "content": "Zoë"}),
        ("files__overwrite_file", {"path": "a.csv", "content": "Zoë"}),
        ("files__edit_file", {"path": "a.csv", "edits": [{"old_text": "er", "new_text": "é"}]}),
        ("data__preview", {"file": "a.csv"}),
    ],
)
async def test_a_legacy_setting_is_not_applied_to_utf8(tmp_path, tool, arguments):
    root = fill(tmp_path / "root", {"a.csv": NAMES})
    async with all_rooted(root, encoding="cp1252") as gateway:
        refusal = error(await gateway.call(tool, arguments))
    assert "valid UTF-8" in refusal["message"]
    assert refusal["details"]["readings"]["utf-8"] == "Müller"
    assert (root / "a.csv").read_bytes() == NAMES.encode()


async def test_the_call_decides_between_utf8_and_the_setting(tmp_path):
    root = fill(tmp_path / "root", {"new.csv": NAMES, "old.csv": NAMES.encode("cp1252")})
    async with all_rooted(root, encoding="cp1252") as gateway:

        async def read_file(path, **options):
            return text(await gateway.call("files__read_file", {"path": path, **options}))

        assert await read_file("old.csv") == await read_file("new.csv", encoding="utf-8") == NAMES
        assert "MÃ¼ller" in await read_file("new.csv", encoding="cp1252")
        found = value(await gateway.call("files__search_text", {"query": "Müller"}))
        assert found["not_searched"]["first"] == {"new.csv": "NOT_TEXT"}
        found = value(await gateway.call("files__search_text", {"query": "ller"}))
        assert [match["text"] for match in found["matches"]] == ["M\ufffd\ufffdller", "Müller"]
