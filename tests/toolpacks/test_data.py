"""The tools of the `data` pack: their results, and what they refuse."""

import csv
import json
import sqlite3
import threading
from contextlib import closing

import anyio
import duckdb
import pytest

from mcp_tools import Gateway
from tests.support import error, eventually, gateway, value, write_config
from toolpacks.data import exporting, loading, pack, session

SALES = "id,region,amount\n1,north,0.10\n2,south,-5\n3,north,0.20\n4,,7.25\n"
TABLES = {"sales": "sales.csv"}
ENDLESS = "SELECT sum(hash(range)) FROM range(1e15::BIGINT)"
SHOP = """
    CREATE TABLE users (id INTEGER PRIMARY KEY, zip TEXT, photo BLOB);
    CREATE TABLE orders (id INTEGER, user INTEGER REFERENCES users (id), total REAL);
    CREATE VIEW endless AS WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r)
        SELECT max(n) AS n FROM r;
    INSERT INTO users VALUES (1, '01234', x'00ff'), (9007199254740993, '', NULL);
    INSERT INTO orders VALUES (1, 1, 0.1), (2, 1, 0.2);
"""


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "root"
    root.mkdir()
    (root / "sales.csv").write_text(SALES)
    (tmp_path / "outside.csv").write_text("word\nunseen\n")
    with closing(sqlite3.connect(root / "shop.db")) as db:
        db.executescript(f"BEGIN; {SHOP} COMMIT;")
    return root


@pytest.fixture
def run(root):
    async def run(name, arguments, **table):
        async with gateway(pack, packs={"data": {"roots": [str(root)], **table}}) as opened:
            return await opened.call(f"data__{name}", arguments)

    return run


@pytest.fixture
def call(run):
    async def call(name, /, **arguments):
        return value(await run(name, arguments))

    return call


@pytest.fixture
def fail(run):
    async def fail(name, /, **arguments):
        found = error(await run(name, arguments))
        assert found["code"] in pack.declarations[name].traits["errors"], found
        return found

    return fail


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def is_working():
    return any("_interrupt" in thread.name for thread in threading.enumerate())


async def test_preview(call):
    assert await call("preview", file="sales.csv", limit=2, offset=1) == {
        "total_rows": 4,
        "columns": {"id": "BIGINT", "region": "VARCHAR", "amount": "DECIMAL(38,2)"},
        "rows": [[2, "south", -5], [3, "north", 0.2]],
        "truncated": True,
    }


async def test_profile(call, root):
    (root / "a.csv").write_text("n,word\n1,x\n1,x\n4,\n")
    found = await call("profile", file="a.csv")
    number, word = found.pop("columns")
    assert found == {"total_rows": 3, "duplicate_rows": 1}
    assert number == {
        "name": "n",
        "type": "BIGINT",
        "missing": 0,
        "distinct": 2,
        "min": 1,
        "max": 4,
        "sum": 6,
        "mean": 2,
        "median": 1,
        "sample_stdev": pytest.approx(3**0.5),
        "top": [{"value": 1, "count": 2}],
    }
    assert (word["missing"], word["top"]) == (1, [{"value": "x", "count": 2}])


async def test_profile_takes_every_type(call, root):
    every = "SELECT * FROM test_all_types()"
    with duckdb.connect() as db:
        kept = "bool, int, bigint, uint, date, timestamp_ns, float, double, uuid, interval, blob"
        nested = "dec38_10, int_array, struct, map, 'nan'::DOUBLE AS nan"
        db.sql(f"SELECT {kept}, {nested} FROM ({every})").write_parquet(str(root / "a.parquet"))
    columns = (await call("profile", file="a.parquet"))["columns"]
    assert [column["missing"] for column in columns] == [1] * 15 + [0]


async def test_query_adds_money_exactly(call):
    sql = "SELECT region, sum(amount) AS été FROM sales GROUP BY ALL ORDER BY été DESC; -- end"
    found = await call("query", sql=sql, tables=TABLES)
    assert found["rows"] == [[None, 7.25], ["north", 0.3], ["south", -5]]
    assert found["truncated"] is False


async def test_query_joins_across_formats(call, root):
    (root / "tags.json").write_text('[{"id": 1, "tag": {"name": "new"}}]')
    tables = {name: {"path": "shop.db", "table": name} for name in ("users", "orders")}
    sql = """SELECT zip, tag->>'name', sum(total) FROM users JOIN tags USING (id)
             JOIN orders ON orders.user = users.id GROUP BY ALL"""
    found = await call("query", sql=sql, tables=tables | {"tags": "tags.json"})
    assert found["rows"] == [["01234", "new", 0.3]]


async def test_a_cut_list_says_so(call):
    cut = await call("query", sql="FROM range(1e12::BIGINT)", tables=TABLES, limit=3)
    assert (cut["rows"], cut["truncated"]) == ([[0], [1], [2]], True)
    assert "first 3 rows" in cut["notes"][0]
    assert not (await call("query", sql="FROM sales", tables=TABLES, limit=4))["truncated"]


async def test_values_reach_the_reply_unchanged(call):
    sql = """SELECT 12345678901234567890.12 AS a, 9007199254740993 AS a, INTERVAL 1 MONTH,
             '2024-01-01 00:00:00.123456789'::TIMESTAMP_NS, 0.1::FLOAT, [1.5], 'nan'::DOUBLE,
             [12345678901234567890.12]"""
    found = await call("query", sql=sql, tables=TABLES)
    long = "12345678901234567890.12"
    moment = "2024-01-01 00:00:00.123456789"
    assert found["rows"] == [[long, 2**53 + 1, "1 month", moment, 0.1, [1.5], "NaN", [long]]]
    assert len(found["columns"]) == 8


@pytest.mark.parametrize(
    ("sql", "first"),
    [
        ("WITH RECURSIVE r(n) AS (SELECT 1 UNION SELECT n + 1 FROM r WHERE n < 3) FROM r", 1),
        ("PIVOT (SELECT region, id FROM sales) ON region IN ('north') USING sum(id)", 4),
        ("DESCRIBE sales", "id"),
        ("SELECT 'copy; drop' UNION ALL SELECT 'x' ORDER BY 1", "copy; drop"),
    ],
)
async def test_other_forms_of_select(call, sql, first):
    assert (await call("query", sql=sql, tables=TABLES))["rows"][0][0] == first


async def test_a_failed_query_lists_the_columns(fail):
    found = await fail("query", sql="SELECT price FROM sales", tables=TABLES)
    assert found["code"] == "INVALID_SQL"
    assert list(found["details"]["tables"]["sales"]) == ["id", "region", "amount"]


async def test_list_tables(call):
    endless, orders, users = (await call("list_tables", path="shop.db"))["tables"]
    assert (endless["kind"], users["primary_key"]) == ("view", ["id"])
    assert orders == {
        "name": "orders",
        "kind": "table",
        "columns": {"id": "INTEGER", "user": "INTEGER", "total": "REAL"},
        "rows": 2,
        "primary_key": [],
        "foreign_keys": [{"column": "user", "table": "users", "to": "id"}],
    }


async def test_sqlite_is_read_exactly_and_left_alone(call, fail, root):
    before = contents(root)
    found = await call("preview", file={"path": "shop.db", "table": "users"})
    assert found["rows"] == [[1, "01234", "AP8="], [2**53 + 1, "", None]]
    assert "orders" in (await fail("preview", file="shop.db"))["message"]
    assert (await fail("preview", file={"path": "shop.db", "table": "x"}))["code"] == "NOT_FOUND"
    assert (await fail("list_tables", path="sales.csv"))["code"] == "INVALID_FILE"
    assert contents(root) == before


@pytest.mark.parametrize("mode", [0o644, 0o444])
async def test_sqlite_in_wal_mode_is_left_alone(call, root, mode):
    orders = {"path": "shop.db", "table": "orders"}
    with closing(sqlite3.connect(root / "shop.db")) as db:
        db.executescript("PRAGMA journal_mode = WAL; INSERT INTO orders VALUES (3, 1, 1)")
        assert (await call("preview", file=orders))["total_rows"] == 3
    (root / "shop.db").chmod(mode)
    before = contents(root)
    assert (await call("preview", file=orders))["total_rows"] == 3
    assert contents(root) == before


async def test_compare(call, root):
    (root / "new.csv").write_text(
        "amount;id;region;x\n0,10;1;north\n-6;2;south\n7,25;4;\n1;5;east\n"
    )
    found = await call("compare", old="sales.csv", new="new.csv", key=["id"])
    assert found["added"]["rows"] == [{"amount": 1, "id": 5, "region": "east", "x": None}]
    assert found["removed"]["rows"] == [{"id": 3, "region": "north", "amount": 0.2}]
    change = {"key": {"id": 2}, "changes": {"amount": {"old": -5, "new": -6}}}
    assert found["changed"] == {"count": 1, "rows": [change], "truncated": False}
    assert (found["unchanged"], found["columns_added"]) == (2, ["x"])


async def test_compare_tells_007_from_7(call, root):
    (root / "new.csv").write_text("id,amount\n001,0.10\n2,-5\n3,n/a\n")
    found = await call("compare", old="sales.csv", new="new.csv", key=["id"], limit=1)
    assert [found[kind]["count"] for kind in ("added", "removed", "changed")] == [1, 2, 1]
    assert found["removed"]["truncated"]


@pytest.mark.parametrize(("key", "code"), [("region", "DUPLICATE_KEY"), ("sku", "NOT_FOUND")])
async def test_compare_needs_a_key(fail, key, code):
    assert (await fail("compare", old="sales.csv", new="sales.csv", key=[key]))["code"] == code


@pytest.mark.parametrize("extension", ["csv", "tsv", "json", "jsonl", "parquet", "sqlite"])
async def test_convert_loses_nothing(call, root, extension):
    (root / "a.csv").write_text(
        'zip,big,money,day,note\n007,9007199254740993,-5.25,2024-02-01,"é, ""x""\ny"\n'
        "010,2,1234567.89,,\n",
        encoding="utf-8",
    )
    written = await call("convert", file="a.csv", output=f"b.{extension}")
    assert (written["path"], written["rows"]) == (str(root / f"b.{extension}"), 2)
    back = await call("preview", file=f"b.{extension}")
    assert [*back["columns"].values()] == ["VARCHAR", "BIGINT", "DECIMAL(38,2)", "DATE", "VARCHAR"]
    assert back["rows"] == [
        ["007", 2**53 + 1, -5.25, "2024-02-01", 'é, "x"\ny'],
        ["010", 2, 1234567.89, None, None],
    ]


async def test_export_query(call, root):
    sql = "SELECT sum(id) + 9007199254740993 AS n, sum(amount) AS n FROM sales"
    await call("export_query", sql=sql, tables=TABLES, output="b.parquet")
    assert (await call("preview", file="b.parquet"))["rows"] == [[9007199254741003, 2.55]]
    sql = "FROM range(30000) ORDER BY 1 DESC"
    await call("export_query", sql=sql, tables=TABLES, output="b.json")
    assert json.loads((root / "b.json").read_text()) == [{"range": n} for n in range(29999, -1, -1)]


@pytest.mark.parametrize("for_spreadsheet", [True, False])
async def test_text_stays_text_in_a_spreadsheet(call, root, for_spreadsheet):
    formulas = ["=1+1", "+49 30", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    rows = [{"=name": text, "n": -5} for text in [*formulas, "-5", "a-b"]]
    (root / "a.json").write_text(json.dumps(rows))
    options = {} if for_spreadsheet else {"for_spreadsheet": False}
    written = await call("convert", file="a.json", output="b.csv", **options)
    mark, bom = ("'", "\ufeff") if for_spreadsheet else ("", "")
    with (root / "b.csv").open(encoding="utf-8", newline="") as file:
        assert list(csv.reader(file)) == [
            [f"{bom}{mark}=name", "n"],
            *([mark + text, "-5"] for text in formulas),
            ["-5", "-5"],
            ["a-b", "-5"],
        ]
    assert ("notes" in written) == for_spreadsheet
    await call("convert", file="b.csv", output="b.json")
    assert json.loads((root / "b.json").read_text()) == rows


async def test_a_spreadsheet_keeps_the_digits_of_an_id(call, root):
    sql = "SELECT '007' AS a, 9007199254740993 AS b, '3-4' AS c, '12E3' AS d, 0.5 AS e, 0 AS f"
    await call("export_query", sql=sql, tables=TABLES, output="b.csv")
    _, cells = csv.reader((root / "b.csv").read_text("utf-8").splitlines())
    assert cells == ['="007"', '="9007199254740993"', '="3-4"', '="12E3"', "0.5", "0"]


async def test_writing_needs_no_hard_links(call, root, monkeypatch):
    monkeypatch.delattr("os.link")
    assert (await call("convert", file="sales.csv", output="b.json"))["rows"] == 4


@pytest.mark.parametrize(
    ("sql", "output", "code"),
    [
        ("FROM sales", "sales.csv", "CONFLICT"),
        ("FROM sales", "../b.csv", "PERMISSION_DENIED"),
        ("FROM sales", ".git/b.csv", "PERMISSION_DENIED"),
        ("FROM sales", "no/b.csv", "NOT_FOUND"),
        ("FROM sales", "b.xlsx", "INVALID_ARGUMENTS"),
        ("SELECT if(range = 9999, error('late'), 1) FROM range(10000)", "b.csv", "INVALID_SQL"),
        ("DELETE FROM sales", "b.csv", "NOT_READ_ONLY"),
    ],
)
async def test_a_failed_export_changes_nothing(fail, root, sql, output, code):
    before = contents(root)
    assert (await fail("export_query", sql=sql, tables=TABLES, output=output))["code"] == code
    assert contents(root) == before
    assert not (root.parent / "b.csv").exists()


async def test_a_file_that_appears_meanwhile_is_kept(fail, root, monkeypatch):
    def rows_of(relation):
        assert not (root / "b.csv").exists()
        (root / "b.csv").write_text("theirs")
        return []

    monkeypatch.setattr(exporting, "rows_of", rows_of)
    assert (await fail("convert", file="sales.csv", output="b.csv"))["code"] == "CONFLICT"
    assert (root / "b.csv").read_text() == "theirs"
    assert {path.name for path in root.iterdir()} == {"b.csv", "sales.csv", "shop.db"}


@pytest.mark.parametrize(
    "sql",
    [
        "COPY sales TO '{root}/b.csv'",
        "WITH w AS (COPY sales TO '{root}/b.csv') SELECT 1",
        "WITH w AS (DELETE FROM sales RETURNING *) FROM w",
        "SELECT 1; DROP TABLE sales",
        "ATTACH '{root}/b.db'",
        "INSTALL json",
        "LOAD json",
        "SET memory_limit = '9GB'",
        "PRAGMA enable_profiling",
        "FROM enable_logging()",
        "FROM query('SELECT 1')",
        "FROM '{root}/sales.csv'",
        "FROM read_csv('{root}/../outside.csv')",
        "SELECT (FROM glob('{root}/*') LIMIT 1)",
        "DESCRIBE FROM read_text('{root}/sales.csv')",
    ],
)
async def test_a_query_only_selects_from_its_tables(fail, root, sql):
    (root / "one.json").write_text("[1]")
    before = contents(root)
    found = await fail("query", sql=sql.format(root=root), tables={"sales": "one.json"})
    assert found["code"] == "NOT_READ_ONLY"
    assert contents(root) == before


async def test_the_database_is_locked(call):
    names = "enable_external_access autoinstall_known_extensions autoload_known_extensions"
    settings = [f"current_setting('{name}')" for name in [*names.split(), "lock_configuration"]]
    sql = f"SELECT {', '.join(settings)}, current_setting('memory_limit')"
    found = await call("query", sql=sql, tables=TABLES)
    assert found["rows"] == [[False, False, False, True, "1.0 GiB"]]


@pytest.mark.parametrize("path", ["../outside.csv", "link.csv"])
async def test_files_outside_the_roots_are_refused(fail, root, path):
    (root / "link.csv").symlink_to(root.parent / "outside.csv")
    for name, arguments in {
        "preview": {"file": path},
        "profile": {"file": {"path": path}},
        "list_tables": {"path": path},
        "query": {"sql": "FROM t", "tables": {"t": path}},
        "compare": {"old": "sales.csv", "new": path, "key": ["id"]},
        "convert": {"file": path, "output": "b.csv"},
        "export_query": {"sql": "FROM t", "tables": {"t": path}, "output": "b.csv"},
    }.items():
        assert (await fail(name, **arguments))["code"] == "PERMISSION_DENIED"


async def test_the_config_is_out_of_reach_inside_a_root(root):
    config = write_config(root, packs={"data": {"roots": [str(root)]}})
    async with Gateway(config, packs=[pack]) as opened:
        found = await opened.call("data__preview", {"file": {"path": str(config), "format": "csv"}})
    assert error(found)["code"] == "PERMISSION_DENIED"


async def test_a_path_is_never_a_pattern(call, fail, root):
    for name, number in [("a[1].parquet", 1), ("a1.parquet", 2)]:
        await call("export_query", sql=f"SELECT {number}", tables=TABLES, output=name)
    assert (await call("preview", file="a[1].parquet"))["rows"] == [[1]]
    assert (await fail("preview", file="*.parquet"))["code"] == "NOT_FOUND"


@pytest.mark.parametrize("tables", [TABLES, {"t": {"path": "shop.db", "table": "endless"}}])
async def test_a_timeout_ends_the_work(run, tables):
    found = await run("query", {"sql": ENDLESS, "tables": tables}, timeout=0.5)
    assert error(found)["code"] == "TIMEOUT"
    await eventually(lambda: not is_working())


async def test_cancelling_ends_the_work_and_writes_nothing(run, root):
    before = contents(root)
    async with anyio.create_task_group() as group:
        group.start_soon(run, "export_query", {"sql": ENDLESS, "tables": TABLES, "output": "b.csv"})
        await eventually(is_working)
        group.cancel_scope.cancel()
    await eventually(lambda: not is_working())
    assert contents(root) == before


async def test_the_memory_limit(fail, monkeypatch):
    monkeypatch.setitem(session.LIMITS, "memory_limit", "100MiB")
    found = await fail("query", sql="SELECT list(range) FROM range(1e9::BIGINT)", tables=TABLES)
    assert found["code"] == "TOO_LARGE"


async def test_the_size_limit(fail, root):
    with (root / "big.json").open("wb") as file:
        file.truncate(loading.MAX_MEBIBYTES["json"] * 2**20 + 1)
    assert (await fail("preview", file="big.json"))["code"] == "TOO_LARGE"


async def test_it_is_off_without_a_root():
    async with gateway(pack) as opened:
        assert error(await opened.call("data__preview", {"file": "a"}))["code"] == "NOT_CONFIGURED"


def test_only_what_makes_a_file_is_a_write():
    writes = {name for name, tool in pack.declarations.items() if tool.traits["risk"] != "read"}
    assert writes == {"convert", "export_query"}
