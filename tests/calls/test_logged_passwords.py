"""Passwords that no name marks: in a command's short option, or in a script's variable."""

import time
from contextlib import suppress

import pytest

from mcp_tools import ToolError, ToolPack
from tests.support import error, gateway, mock

SECRET = "Hunter2xyz"

shell = ToolPack("shell", "Runs commands.")


@shell.tool(risk="read")
def run(command: str = "", args: list[str] | None = None) -> str:
    """Run a command."""
    return "done"


@shell.tool(risk="read")
def fail(args: list[str] | None = None) -> str:
    """Quote a password."""
    raise RuntimeError(f"Access denied for {SECRET}.")


async def logged(opened):
    await opened.log.flush()
    return str(await opened.log.history.latest(10))


async def log_of(arguments):
    async with gateway(shell) as opened:
        await opened.call("shell__run", arguments)
        return await logged(opened)


@pytest.mark.parametrize(
    "command",
    [
        f"mysql -uroot -p{SECRET} shop",
        "cd /srv && /usr/bin/mysqldump -u root -phunter shop | gzip",
        "mariadb -p'two hunter words' -e 'select 1'",
        'ssh db "mysql -phunter"',
        "sshpass -p hunter ssh -p 2222 db",
        "redis-cli -h db -a hunter ping",
        "docker login -u ann -p hunter registry.example",
        "sqlcmd -S db -U sa \\\n  -P hunter",
        "curl -u ann:hunter https://a.example",
        f"./backup -p{SECRET}",
        ["mysql", "-u", "root", "-phunter"],
        ["mongosh", "-p", 'the "hunter" said'],
    ],
)
async def test_a_password_in_a_short_option_is_masked(command):
    if isinstance(command, str):
        log = await log_of({"command": command})
    else:
        log = await log_of({"command": command[0], "args": command[1:]})
    assert "hunter" not in log.lower()
    assert "***" in log


@pytest.mark.parametrize(
    "command",
    [
        "find /var/lib/mysql -perm 600 -prune -o -print0",
        "docker run --name mysql -p 8080:80 -p3306:3306 -p127.0.0.1:53:53/udp mysql",
        "mysql -u root -p shopping",
        "mysql -p$MYSQL_PASSWORD shop",
        "mysql shop && gcc -pedantic -pthread a.c",
        "ffmpeg -pix_fmt yuv420p -preset veryslow",
        "mkdir -p /srv/Backup2024",
        "sshpass -e ssh -p 2222 db",
        "npx mcp-mongo-server -p 3001",
        "/srv/mongo/start -p production_eu",
    ],
)
async def test_other_short_options_are_left(command):
    assert "***" not in await log_of({"command": command})
    assert "***" not in await log_of({"args": command.split()})


async def test_an_unclosed_quote_with_backslashes_is_read_quickly():
    started = time.process_time()
    await log_of({"command": 'mysql "-p' + "\\" * 38})
    assert time.process_time() - started < 5


async def test_a_secret_that_is_repeated_does_not_crowd_out_the_next():
    commands = ["redis-cli -a the-first ping"] * 100 + [f"mysql -p{SECRET}"]
    async with gateway(shell) as opened:
        failed = await opened.call("shell__fail", {"args": commands})
    assert "Access denied for ***" in error(failed)["message"]


async def test_a_password_in_a_servers_args_is_masked():
    servers = {"db": mock("upstream", f"-p{SECRET}", enabled=False)}
    async with gateway(shell, servers=servers) as opened:
        assert SECRET not in error(await opened.call("shell__fail"))["message"]
        assert SECRET not in await logged(opened)


@pytest.mark.parametrize(
    ("assignment", "use"),
    [
        (f'pw = "{SECRET}"', '{"password": pw}'),
        (f'x = "{SECRET}"', '{"password": x}'),
        (f"x: str  = '{SECRET}'", "dict(password=x)"),
        (f'x = """{SECRET}"""; y = x', '{"api_token": str(y)}'),
        (f'who, x = "annabel", "{SECRET}"', '{"user": who, "password": x}'),
        (f'known = {{"db": "{SECRET}"}}', '{"password": known["db"]}'),
        (f'x = "{SECRET}"', '{"Authorization": f"Bearer {x}"}'),
        (f'x = "{SECRET}"', '{"Authorization": "Bearer " + x}'),
        (f'x = "{SECRET}"', '{"command": f"mysql -p{x} shop"}'),
        (f'x = "{SECRET}"', '{"address": f"postgres://sa:{x}@db/shop"}'),
        (f'x = "{SECRET}\\"s"', '{"password": x}'),
        (f'x = "{SECRET}"\n' + "# filler\n" * 50_000, '{"password": x}'),
    ],
    ids=range(12),
)
async def test_a_password_in_a_scripts_variable_is_masked_though_it_is_never_sent(assignment, use):
    script = f'name = "annabel"\n{assignment}\n1 / 0\nawait call("shell__run", {use})'
    async with gateway(shell) as opened:
        with suppress(ToolError):
            await opened.run_script(script)
        log = await logged(opened)
    assert "ZeroDivisionError" in log
    assert SECRET not in log
    assert log.count("annabel") >= script.count("annabel")
