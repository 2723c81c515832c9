"""Logins that version 0.1.0 stored in clear become encrypted by themselves, and still work."""

import asyncio
import json
import os
from pathlib import Path

import pytest
from redis import Redis

from mcp_tools.errors import StoreError
from mcp_tools.state import encrypt_old_logins
from mcp_tools.state.keys import new_key
from mcp_tools.state.vault import settle_if_needed, survey
from tests.state.releases import installation, snapshots
from tests.support import call, cli_process, over_stdio, text, write_config

KEY = new_key()
RELEASE = Path(__file__).parent / "releases" / "0.1.0"


@pytest.fixture
def issuer(site, home):
    """Load the store that the release left, and give what its issuer knew then."""
    given = json.loads((RELEASE / "given.json").read_bytes())[site.kind]
    (dump,) = RELEASE.glob(f"{site.kind}.*")
    dumped = snapshots.aged(dump.read_text("utf-8"), given["written"], age=10)
    if site.kind == "redis":
        snapshots.load_redis(dumped, site.state["url"])
        with Redis.from_url(site.state["url"]) as redis:
            redis.config_set(
                "rdbcompression", "no"
            )  # So that a search of the bytes means something.
            redis.save()
        site.state["key"] = KEY
    else:
        snapshots.load_sqlite(dumped, home / "state" / "state.db")
    write_config(home, **installation.REMOTE, state=site.state)
    return given["issuer"]


def leaked(site, issuer):
    files = site.raw()
    return [token for token in (*issuer["access"], *issuer["refresh"]) if token.encode() in files]


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="the settings hold POSIX paths")
async def test_a_login_is_encrypted_as_a_server_starts_and_is_used_and_refreshed(
    site, issuer, home
):
    assert len(leaked(site, issuer)) == 2
    with installation.remote_services() as server:
        vars(server).update(issuer)
        async with over_stdio(home / "config.toml") as client:
            assert text(await call(client, "crm__read", size=1)) == "x"
        assert leaked(site, issuer) == []
        server.access.clear()
        assert "xx" in cli_process("call", "crm__read", '{"size": 2}').stdout
        assert server.seen["refresh_token"] == 1
        assert leaked(site, vars(server)) == []


@pytest.mark.slow
async def test_any_command_encrypts_records_that_are_never_read_and_keeps_their_expiry(
    site, issuer
):
    await site.store.update("oauth:challenge/x/crm", lambda _: "no secret")
    before = await site.store.scan("oauth:")
    lifetimes = [await site.store.seconds_left(name) for name in before]
    assert any(lifetimes)
    assert cli_process("token", "list").stderr == ""
    assert leaked(site, issuer) == []
    vault = site.vault(site.state.get("key"))
    assert await vault.scan("oauth:") == before
    assert (await survey(vault)).clear == []
    assert await site.store.get("oauth:challenge/x/crm") == "no secret"
    after = [await site.store.seconds_left(name) for name in before]
    assert after == pytest.approx(lifetimes, abs=120)


async def test_replicas_that_start_together_agree(site, issuer, caplog):
    before = await site.store.scan("oauth:")
    vaults = [site.vault(site.state.get("key")) for _ in range(3)]
    await asyncio.gather(*map(settle_if_needed, vaults))
    assert [await vault.scan("oauth:") for vault in vaults] == [before] * 3
    assert leaked(site, issuer) == []
    assert caplog.text == ""


async def test_a_login_that_was_deleted_long_ago_leaves_the_files_too(site):
    await site.store.update("oauth:crm", lambda _: "never-revoked " * 1_000)
    await site.store.update("oauth:crm", lambda _: None)
    assert b"never-revoked" in site.raw()
    await encrypt_old_logins(site.vault(KEY))
    assert b"never-revoked" not in site.raw()


async def test_a_later_start_writes_nothing(site, issuer):
    await encrypt_old_logins(site.vault(KEY))
    vault = site.vault(KEY)
    vault.store.update = vault.store.scrub = lambda *_: pytest.fail("it wrote")
    await settle_if_needed(vault)


async def test_a_store_that_fails_at_the_start_is_tried_again(site, issuer, monkeypatch):
    vault = site.vault(KEY)

    async def fail_once():
        del vault.store.scrub
        raise StoreError("It is down.")

    vault.store.scrub = fail_once
    monkeypatch.setattr("mcp_tools.state.vault._FIRST_RETRY_SECONDS", 0)
    await encrypt_old_logins(vault)
    assert leaked(site, issuer) == []
