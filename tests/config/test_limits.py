from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_tools.clients.files import SettingsFile
from mcp_tools.config import Config, load_config
from mcp_tools.config.file import MAX_BYTES
from mcp_tools.config.limits import Globs
from mcp_tools.config.variables import expand, literal
from mcp_tools.errors import ConfigError

# At this size, work that grows by the square takes longer than a test may.
MANY = 300_000
REFUSED = {
    "dotted.toml": ("a." * MANY + "a = 1", "nested past 64 levels"),
    "header.toml": (f"[packs.p{'.a' * 2_000}]", "nested past 64 levels"),
    "arrays.toml": (f"[packs.p]\na = {'[' * 63}{']' * 63}", "nested past 64 levels"),
    "brackets.json": ("[" * MANY, "nested past 64 levels"),
    "comments.json": ("/* " * MANY, "line 1 column 1"),
    "quotes.json": ('"' + '\\"' * MANY, "Unterminated string"),
    "keys.toml": ("".join(f"k{n} = 1\n" for n in range(2_000)), "And 1,980 more"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_outsize_config_is_refused_with_the_cause(tmp_path, name):
    text, cause = REFUSED[name]
    (tmp_path / name).write_text(text)
    with pytest.raises(ConfigError, match=cause):
        load_config(tmp_path / name)


@pytest.mark.parametrize("read", [load_config, lambda file: SettingsFile(file, "servers")])
def test_a_huge_file_is_refused(tmp_path, read):
    with (file := tmp_path / "huge.json").open("wb") as stream:
        stream.truncate(MAX_BYTES + 1)
    with pytest.raises(ConfigError, match="larger than 64 MiB"):
        read(file)


def test_the_home_folder_of_nobody_is_a_config_error(tmp_path, monkeypatch):
    monkeypatch.delenv("USERPROFILE", raising=False)
    (file := tmp_path / "config.toml").write_text('[packs.p]\npath = "~nobody9/p.py"')
    with pytest.raises(ConfigError, match=r"packs\.p\.path: there is no home folder ~nobody9"):
        load_config(file)


def test_a_long_table_is_cut_out_whole(tmp_path):
    table = "[s.a]\nx = [\n" + "[1],\n" * 5_000 + "]\n" + "#\n" * 50_000 + "y = 1\n"
    (file := tmp_path / "config.toml").write_text(f"{table}# Next.\n[s.b]\n", newline="\n")
    settings = SettingsFile(file, "s")
    assert (settings.remove("a"), settings.text) == (table, "# Next.\n[s.b]\n")


def test_long_near_misses_of_a_variable_stay_as_they_are():
    texts = ["$" * MANY, "${" + "a:-" * MANY]
    assert expand(texts) == texts


def test_a_name_that_no_environment_can_hold_has_no_value():
    assert expand("${\ud800:-default}") == "default"


@given(st.lists(st.sampled_from(["$", "{", "}", "${", ":-", "a"])).map("".join))
def test_any_text_can_be_written_literally(text):
    assert expand(literal(text)) == text


@given(st.lists(st.text("ab*?[]!", max_size=4)), st.lists(st.text("ab[", max_size=3), max_size=2))
def test_globs_match_as_each_would_alone(patterns, names):
    expected = [p for p in patterns if any(fnmatchcase(name, p) for name in names)]
    assert Globs(patterns).matching(*names) == expected


def test_secrets_are_found_beside_urls_within_urls():
    config = Config(packs={"p": {"next": "://?a=" * 1_500, "token": "hunter2hunter2"}})
    assert "hunter2hunter2" in config.secret_values
