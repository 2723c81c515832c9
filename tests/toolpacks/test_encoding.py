import pytest

from mcp_tools import ToolError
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
