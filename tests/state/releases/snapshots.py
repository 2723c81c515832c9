"""Stores and files as text that can be reviewed, and brought back on any machine on any day."""

import json
import re
import sqlite3
import sys
import time
from contextlib import closing
from datetime import datetime, timedelta

from redis import Redis

_MOMENT = re.compile(
    r'(?P<readings>"clock": ?\[[^]]*])|'
    r"(?P<date>\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)|(?<![\w.-])(?P<seconds>\d{10})(?=(\d{3})?\b)"
)
_YEAR = 365 * 24 * 3600


def aged(text, written, age):
    """`text` with every moment in it moved, as if it had been written `age` seconds ago."""
    shift = int(time.time() - age - written)

    def move(found):
        if found["readings"]:  # A script's writes rest on these, and are known by a digest.
            return found[0]
        if found["date"]:
            return (datetime.fromisoformat(found["date"]) + timedelta(seconds=shift)).isoformat()
        seconds = int(found["seconds"])
        return str(seconds + shift) if abs(seconds - written) < _YEAR else found[0]

    return _MOMENT.sub(move, text)


def dump_sqlite(file):
    def readable(blob):
        text = bytes.fromhex(blob[1]).decode().replace("'", "''")
        return f"CAST('{text}' AS BLOB)"

    with closing(sqlite3.connect(file)) as db:
        (version,) = db.execute("PRAGMA user_version").fetchone()
        script = "\n".join([*db.iterdump(), f"PRAGMA user_version = {version};\n"])
    script = re.sub(r"\d\.\d+e\+09", lambda moment: str(float(moment[0])), script)  # For `aged`.
    # Older versions of SQLite write infinity in a way that they cannot read.
    return re.sub(r"X'([0-9A-F]*)'", readable, script).replace("',Inf,'", "',9.0e+999,'")


def load_sqlite(script, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(file)) as db:
        db.executescript(script)


def dump_redis(url):
    """The commands that would make every key again, one a line."""
    with Redis.from_url(url, decode_responses=True) as redis:
        commands = [command for key in sorted(redis.keys()) for command in _remake(redis, key)]
    return "".join(json.dumps(command, ensure_ascii=False) + "\n" for command in commands)


def _remake(redis, key):
    match redis.type(key):
        case "string":
            yield ["SET", key, redis.get(key)]
        case "hash":
            yield from (["HSET", key, *pair] for pair in redis.hgetall(key).items())
        case "zset":
            members = redis.zrange(key, 0, -1, withscores=True)
            yield from (["ZADD", key, score, member] for member, score in members)
        case "stream":
            for id, fields in redis.xrange(key):
                yield ["XADD", key, id, *(word for pair in fields.items() for word in pair)]
        case other:
            raise NotImplementedError(f"{key} is a {other}")
    if (expiry := redis.pexpiretime(key)) > 0:
        yield ["PEXPIREAT", key, expiry]


def load_redis(commands, url):
    with Redis.from_url(url) as redis, redis.pipeline() as transaction:
        for line in commands.splitlines():
            transaction.execute_command(*json.loads(line))
        transaction.execute()


def dump_files(folder, names):
    """Each file's lines, with placeholders for the paths of this machine."""

    def portable(text):
        text = text.replace(sys.executable, "<python>").replace(str(folder), "<folder>")
        # An install record keeps the text around each edit, which may end in the middle of a path.
        for length in range(len(sys.executable), 1, -1):
            text = text.replace(f'"{sys.executable[:length]}"', f'"<python:{length}>"')
        return text

    return {name: portable((folder / name).read_text("utf-8")).split("\n") for name in names}


def load_files(files, folder):
    for name, lines in files.items():
        text = "\n".join(lines).replace("<python>", sys.executable).replace("<folder>", str(folder))
        text = re.sub(r"<python:(\d+)>", lambda cut: sys.executable[: int(cut[1])], text)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
