"""Real servers, none of which needs the internet, and what each is asked.

`FOLDER` stands for a folder that holds the same files at the start of every run.
"""

from typing import NamedTuple

FOLDER = "<folder>"


class Server(NamedTuple):
    package: str
    """On npm, the rest of a name in package.json. On PyPI, a pinned requirement."""
    requests: list
    args: tuple = ()
    env: dict | None = None
    sdk: str | None = None
    """For a server from PyPI, the pinned SDK that it runs on."""


def call(name, /, **arguments):
    return "tools/call", {"name": name, "arguments": arguments}


def prompt(name, /, **arguments):
    return "prompts/get", {"name": name, "arguments": arguments}


def read(uri):
    return "resources/read", {"uri": uri}


def complete(name, argument, start):
    reference = {"type": "ref/prompt", "name": name}
    return "completion/complete", {"ref": reference, "argument": {"name": argument, "value": start}}


TEXT = 'Zürich, 東京, "quoted" & <b>\\ 🙂'
NOTE = {"name": "dentist", "entityType": "note", "observations": [TEXT]}
THOUGHT = {"thoughtNumber": 1, "totalThoughts": 2, "nextThoughtNeeded": True}
BOOK = f"{FOLDER}/book.xlsx"

SERVERS = {
    "everything": Server(
        "everything",
        [
            call("echo", message=TEXT),
            call("get-sum", a=0.1, b=0.2),
            call("get-sum", a="one", b=2),
            call("get-tiny-image"),
            call("get-annotated-message", messageType="error", includeImage=True),
            call("get-structured-content", location="Chicago"),
            call("get-resource-links", count=3),
            call("trigger-long-running-operation", duration=0.1, steps=2),
            call("no-such-tool"),
            prompt("simple-prompt"),
            prompt("args-prompt", city=TEXT),
            prompt("args-prompt"),
            prompt("no-such-prompt"),
            complete("completable-prompt", "department", "E"),
            read("demo://resource/static/document/architecture.md"),
            read("demo://no/such/resource"),
        ],
    ),
    "filesystem": Server(
        "filesystem",
        [
            call("write_file", path=f"{FOLDER}/note.txt", content=f"{TEXT}\r\n"),
            call("read_text_file", path=f"{FOLDER}/note.txt"),
            call("edit_file", path=f"{FOLDER}/note.txt", edits=[{"oldText": "ü", "newText": "u"}]),
            call("read_text_file", path=f"{FOLDER}/long.txt"),
            call("read_media_file", path=f"{FOLDER}/dot.png"),
            call("list_directory", path=FOLDER),
            call("read_text_file", path=f"{FOLDER}/missing.txt"),
            call("read_text_file"),
        ],
        args=(FOLDER,),
    ),
    "memory": Server(
        "memory",
        [
            call("create_entities", entities=[NOTE]),
            call("search_nodes", query="東京"),
            call("add_observations", observations=[{"entityName": "nobody", "contents": ["x"]}]),
            read("memory://knowledge-graph"),
            call("delete_entities", entityNames=["dentist"]),
            call("read_graph"),
        ],
        env={"MEMORY_FILE_PATH": f"{FOLDER}/memory.jsonl"},
    ),
    "thinking": Server(
        "sequential-thinking",
        [
            call("sequentialthinking", thought=TEXT, **THOUGHT),
            call("sequentialthinking", thought="Again.", **THOUGHT | {"thoughtNumber": 0}),
        ],
        env={"DISABLE_THOUGHT_LOGGING": "true"},
    ),
    "clock": Server("basic-vanillajs", [read("ui://get-time/mcp-app.html")], args=("--stdio",)),
    "git": Server(
        "mcp-server-git==2026.10.19",
        [
            call("git_status", repo_path=FOLDER),
            call("git_add", repo_path=FOLDER, files=["dot.png"]),
            call("git_diff_staged", repo_path=FOLDER),
            call("git_log", repo_path=FOLDER, start_timestamp=None),
            call("git_checkout", repo_path=FOLDER, branch_name="missing"),
        ],
        sdk="mcp==2.4.1",
    ),
    "time": Server(
        "mcp-server-time==2026.10.19",
        [
            call("get_current_time", timezone="Mars/Olympus"),
            call("convert_time", source_timezone="UTC", time="25:00", target_timezone="UTC"),
        ],
        sdk="mcp==2.4.1",
    ),
    "sqlite": Server(
        "mcp-server-sqlite==2025.4.25",
        [
            call("create_table", query="CREATE TABLE t (id INTEGER, name TEXT)"),
            call("write_query", query="INSERT INTO t VALUES (9007199254740993, '東京')"),
            call("read_query", query="SELECT * FROM t"),
            call("read_query", query="SELECT * FROM missing"),
            call("append_insight", insight=TEXT),
            read("memo://insights"),
            read("memo://missing"),
            prompt("mcp-demo", topic=TEXT),
            prompt("mcp-demo"),
        ],
        args=("--db-path", f"{FOLDER}/db.sqlite"),
        sdk="mcp==1.30.0",
    ),
    "calculator": Server(
        "mcp-server-calculator==0.2.1",
        [call("calculate", expression="2 ** 70 + 1"), call("calculate", expression="1 / 0")],
        sdk="mcp==1.30.0",
    ),
    "excel": Server(
        "excel-mcp-server==2.2.2",
        [
            call("create_workbook", path=BOOK, sheets=["東京"]),
            call("create_sheet", path=BOOK, new_name="Zürich", position=1),
            call("create_sheet", path=BOOK, new_name="a/b"),
            call("describe_sheet", path=BOOK, sheet="東京"),
            call("describe_sheet", path=BOOK, sheet="missing"),
        ],
        args=("stdio", "--allow-dir", FOLDER),
        sdk="mcp==2.4.1",
    ),
}
