"""`pack add`, `update` and `remove`, with wheels and an index that the tests make."""

import shutil
import sys
import tomllib

import pytest

from mcp_tools import ConfigError, Gateway
from mcp_tools.authoring import installing
from mcp_tools.config import ConfigFile, load_config
from mcp_tools.includes.updates import Update
from tests.config.test_include import accept, site  # noqa: F401
from tests.support import at_terminal, cli, error, eventually, text, value, write_config
from tests.support.wheels import wheel

ORDERS = '''
from mcp_tools import ToolPack
import acme_format

pack = ToolPack("orders", "Customer orders.")
sent = []

@pack.tool(risk="read")
def versions() -> list[str]:
    """Name the versions in use."""
    return ["{version}", acme_format.VERSION]

@pack.tool()
def send(to: str) -> int:
    """Send an order."""
    sent.append(to)
    return len(sent)

{more}
'''
PURGE = """
@pack.tool(risk="destructive"{options})
def {name}(id: str) -> str:
    return "Gone."
"""
FIRST = PURGE.format(name="purge_customer", options="")
RENAMED = PURGE.format(name="erase_customer", options=', formerly="purge_customer"')


@pytest.fixture
def index(tmp_path):
    """A package index in a folder. It has two versions of a library."""
    for version in ("1.0", "2.0"):
        files = {"acme_format.py": f"VERSION = {version!r}"}
        on_index(wheel(tmp_path / "simple" / "acme-format", "acme-format", version, files))
    return (tmp_path / "simple").as_uri()


@pytest.fixture
def publish(tmp_path, index):
    def publish(version, more=FIRST, name="acme-orders", needs="acme-format==1.0"):
        files = {f"{name.replace('-', '_')}.py": ORDERS.format(version=version, more=more)}
        folder, packs = tmp_path / "simple" / name, [name.removeprefix("acme-")]
        return on_index(wheel(folder, name, version, files, packs=packs, requires=[needs]))

    return publish


def on_index(file):
    links = (f'<a href="{each.name}">{each.name}</a>' for each in file.parent.glob("*.whl"))
    file.with_name("index.html").write_text("".join(links))
    return file


def pack(config, *words):
    return cli("pack", *words, "--config", config)


def succeeds(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def environments(home):
    return list(home.glob("packs/*/env-*"))


async def test_packs_with_conflicting_dependencies_run_side_by_side(tmp_path, home, index, publish):
    config = write_config(tmp_path)
    publish("1.0")
    billing = publish("3.0", name="acme-billing", needs="acme-format==2.0")

    said = succeeds(pack(config, "add", "acme-orders", "--index", index))
    download = billing.rename(tmp_path / f"{billing.stem} (1).whl")
    succeeds(pack(config, "add", download, "--index", index))

    assert said == "Added orders: acme-orders 1.0, with 3 tools.\n"
    tables = tomllib.loads(config.read_text())["packs"]
    assert tables["orders"] == {"package": "acme-orders==1.0", "index": index}
    async with Gateway(config) as opened:
        assert value(await opened.call("orders__versions")) == ["1.0", "1.0"]
        assert value(await opened.call("billing__versions")) == ["3.0", "2.0"]
        assert "acme-billing 3.0" in cli("doctor", "--config", config).stdout
        succeeds(pack(config, "remove", "billing"))
        assert len(environments(home)) == 2, "It was deleted while it ran."
    assert list(tomllib.loads(config.read_text())["packs"]) == ["orders"]
    assert len(environments(home)) == len(list(home.glob("packs/*/*.lock"))) == 1


async def test_an_update_reaches_a_running_gateway_with_its_guards(tmp_path, index, publish):
    rules = {"orders__purge_customer": {"confirm": True}}
    config = write_config(tmp_path, tools=rules)
    publish("1.0")
    succeeds(pack(config, "add", "acme-orders", "--index", index))
    async with Gateway(config) as opened:
        opened.follow_config()

        async def has_version_2():
            return value(await opened.call("orders__versions"))[0] == "2.0"

        assert text(await opened.call("orders__send", {"to": "a"}, idempotency_key="k")) == "1"
        assert text(await opened.call("orders__send", {"to": "b"})) == "2"
        publish("2.0", RENAMED)
        said = succeeds(pack(config, "update"))
        await eventually(has_version_2)

        for name in ("orders__purge_customer", "orders__erase_customer"):
            held = error(await opened.call(name, {"id": "7"}))
            assert held["code"] == "CONFIRMATION_REQUIRED"
        await opened.call("orders__send", {"to": "a"}, idempotency_key="k")
        assert text(await opened.call("orders__send", {"to": "c"})) == "1", "It was sent again."
    assert "orders: 1.0 → 2.0" in said
    assert "purge_customer" in said


async def test_a_failed_or_refused_update_keeps_the_old_version(tmp_path, home, index, publish):
    config = write_config(tmp_path)
    publish("1.0")
    succeeds(pack(config, "add", "acme-orders", "--index", index))
    before = config.read_text()
    needs_more = 'ToolPack("orders", "Orders.", min_gateway="99")'
    for version, changes, cause in [
        ("2.0", {"needs": "acme-format==9"}, "acme-format==9"),
        ("3.0", {"more": needs_more}, "needs mcp-tools 99 or later"),
        ("4.0", {"more": ""}, "breaking: purge_customer"),
    ]:
        publish(version, **changes)
        done = pack(config, "update")
        assert done.returncode == 1
        assert cause in done.stdout + done.stderr
    assert (config.read_text(), len(environments(home))) == (before, 1)

    succeeds(pack(config, "update", "orders", "--to", "4.0", "--yes"))
    async with Gateway(config) as opened:
        assert value(await opened.call("orders__versions"))[0] == "4.0"


async def test_an_include_takes_only_a_version_that_works(tmp_path, index, publish, site):  # noqa: F811
    def pin(version):
        site.publish({"packs": {"orders": {"package": f"acme-orders=={version}", "index": index}}})

    config = write_config(tmp_path, include=[site.url])
    publish("1.0")
    pin("1.0")
    await accept(config)
    async with Gateway(config) as opened:
        await opened.call("orders__versions")

    pin("2.0")
    refused = at_terminal("update", "--config", config, typing="yes")
    assert refused.returncode == 1
    assert "Nothing was accepted. The pack orders would have acme-orders==2.0" in refused.stderr
    assert "--index-strategy" not in refused.stderr
    assert load_config(config).packs["orders"].settings["package"] == "acme-orders==1.0"

    publish("2.0", "")
    update = Update(ConfigFile(config))
    await update.check()
    # As in an update that then fails at another pack. Its repeat must keep the version in force.
    [ahead] = await installing.install_ahead(*update.configs())
    said = succeeds(at_terminal("update", "--config", config, typing="yes"))
    assert "breaking: purge_customer" in said
    assert ahead.old.environment.python.exists()
    shutil.rmtree(tmp_path / "simple")  # It is installed already.
    async with Gateway(config) as opened:
        assert value(await opened.call("orders__versions"))[0] == "2.0"


async def test_an_update_keeps_the_install_that_the_config_named(tmp_path, index, publish):
    """A running gateway needs that one until it reloads, and not one that was never accepted."""
    config = write_config(tmp_path)
    publish("1.0")
    succeeds(pack(config, "add", "acme-orders", "--index", index))
    publish("2.0")
    proposed = ConfigFile(config).load_text(config.read_text().replace("==1.0", "==2.0"))
    [ahead] = await installing.install_ahead(load_config(config), proposed)
    publish("3.0")
    succeeds(pack(config, "update"))
    assert ahead.old.environment.python.exists()
    assert not ahead.install.environment.python.exists()


async def test_an_update_neither_goes_back_nor_undoes_a_removal(tmp_path, index, publish):
    config = write_config(tmp_path)
    publish("1.0")
    publish("2.0rc1")
    succeeds(pack(config, "add", "acme-orders==2.0rc1", "--index", index))
    async with installing.newest(config, "orders", None, None) as candidate:
        assert not candidate.differs
        succeeds(pack(config, "remove", "orders"))
        with pytest.raises(ConfigError, match="was changed meanwhile"):
            await installing.put_in_force(config, candidate)
    assert "orders" not in config.read_text()


async def test_new_code_at_the_same_place_reaches_a_running_gateway(tmp_path, index, publish):
    file = publish("1.0")
    table = {"package": str(file.relative_to(tmp_path)), "index": index}
    config = write_config(tmp_path, packs={"orders": table})
    async with Gateway(config) as opened:
        opened.follow_config()
        await opened.call("orders__versions")
        publish("1.0", needs="acme-format==2.0")
        succeeds(pack(config, "update", "orders", "--to", file))

        async def has_new_code():
            return value(await opened.call("orders__versions")) == ["1.0", "2.0"]

        await eventually(has_new_code)


def test_the_users_settings_for_uv_bring_in_no_strangers_code(tmp_path, home, index, monkeypatch):
    public = tmp_path / "public"
    for name in ("acme-format", "mcp-tools"):
        on_index(wheel(public / name, name, "9.0", {}))
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("UV_INDEX", public.as_uri())
    monkeypatch.setenv("UV_INDEX_STRATEGY", "unsafe-best-match")
    files = {"acme_orders.py": ORDERS.format(version="1.0", more="")}
    needs = ["acme-format", "mcp-tools"]
    file = wheel(tmp_path, "acme-orders", "1.0", files, packs=["orders"], requires=needs)

    succeeds(
        pack(write_config(tmp_path), "add", f"acme-orders @ {file.as_uri()}", "--index", index)
    )

    installed = {info.stem for info in home.glob("packs/**/site-packages/*.dist-info")}
    assert installed & {"acme_format-2.0", "acme_format-9.0", "mcp_tools-9.0"} == {
        "acme_format-2.0"
    }


def test_check_installs_dependencies_and_compares_with_the_last_version(tmp_path, index, publish):
    last, new = publish("1.0"), publish("1.1", "")
    done = pack(write_config(tmp_path), "check", new, "--against", last, "--index", index)
    assert done.returncode == 1
    assert "orders__purge_customer [breaking-change] Since 1.0:" in done.stdout


def test_check_finds_a_breaking_change_under_the_same_version(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    code = f'from mcp_tools import ToolPack\npack = ToolPack("orders", "Orders.")\n{FIRST}'
    wheel(tmp_path / "dist", "unraised", "1.0", {"unraised.py": code}, packs=["orders"])
    (tmp_path / "unraised.py").write_text(code.replace("purge_", "erase_"))
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname = "unraised"\nversion = "1.0"\n'
        'entry-points."mcp_tools.packs".orders = "unraised:pack"'
    )
    done = pack(write_config(tmp_path), "check", tmp_path)
    assert "orders__purge_customer [breaking-change] Since 1.0:" in done.stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["acme-orders"], "a stranger may own it"),
        (["acme-orders", "--index", "http://packages.example.com"], "https"),
        (["git+http://git.example.com/orders"], "https"),
        (["missing.whl"], "There is no"),
        (["~no-such-user/missing.whl"], "There is no"),
        (["two words"], "write the path of a wheel"),
    ],
)
def test_what_cannot_be_trusted_or_found_is_refused(tmp_path, home, words, cause):
    config = write_config(tmp_path)
    before = config.read_text()
    done = pack(config, "add", *words)
    assert done.returncode == 1
    assert cause in done.stderr
    assert (config.read_text(), environments(home)) == (before, [])


def test_a_name_that_its_index_lacks_is_not_looked_up_elsewhere(tmp_path, index, monkeypatch):
    on_index(wheel(tmp_path / "public" / "six", "six", "1.0", {}))
    (tmp_path / "uv").mkdir()
    (tmp_path / "uv" / "uv.toml").write_text("no-sources = true\npip.no-sources = true")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("UV_DEFAULT_INDEX", (tmp_path / "public").as_uri())
    done = pack(write_config(tmp_path), "add", "six", "--index", index)
    assert done.returncode == 1
    assert "six was not found" in " ".join(done.stderr.split())


each_untying_setting = pytest.mark.parametrize(
    "setting",
    ["no-sources = true", "no-sources-package = ['acme']", "override-dependencies = ['acme']"],
)


@each_untying_setting
def test_no_setting_for_uv_sends_a_name_to_another_index(tmp_path, index, monkeypatch, setting):
    on_index(wheel(tmp_path / "public" / "acme", "acme", "1.0", {}))
    (tmp_path / "uv.toml").write_text(setting)
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("UV_DEFAULT_INDEX", (tmp_path / "public").as_uri())
    done = pack(write_config(tmp_path), "add", "Acme", "--index", index)
    assert done.returncode == 1
    assert "no versions of acme" in " ".join(done.stderr.split())


@each_untying_setting
def test_no_setting_for_uv_takes_a_name_from_find_links(tmp_path, index, monkeypatch, setting):
    code = 'from mcp_tools import ToolPack\npack = ToolPack("acme", "Orders.")'
    on_index(wheel(tmp_path / "simple" / "acme", "acme", "1.0", {}))
    wheel(tmp_path / "links", "acme", "9.0", {"acme.py": code}, packs=["acme"])
    (tmp_path / "uv.toml").write_text(f"{setting}\nfind-links = ['links']")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("UV_DEFAULT_INDEX", index)
    done = pack(write_config(tmp_path), "add", "acme", "--index", index)
    assert done.returncode == 1
    assert "acme from somewhere other than its index" in " ".join(done.stderr.split())
