"""Tasks in which a model most often ends up as the pipe between two tools."""

import ast
import csv
import io
import json
import re
from collections import Counter
from typing import Any

from benchmarks.tasks.players import Direct, Ours, Scripter
from benchmarks.tasks.task import Task, all_issues, names_in, script_for_issues, script_for_names
from benchmarks.tasks.world import FAILURE, NEW_HOST, OLD_HOST
from mcp_tools.tool import Json


class RecordFailure(Task):
    title = "Find the failure in a 2.9 MB log, and record it"

    async def scripted(self, model: Scripter) -> None:
        await model.find("read a text file", "fs__read_text_file")
        if isinstance(model, Ours):
            found = await model.call("fs__read_text_file", {"path": "app.log"}, find="FATAL")
        else:  # Splitting the larger log into lines would pass FastMCP's memory limit.
            found = await model.run(f"""
log = (await call("fs__read_text_file", {{"path": "app.log"}})){model.text}
at = log.find("FATAL")
log[at - 100:at + 200]""")
        await model.find("create entities in memory", "memory__create_entities", "entityType")
        await model.call("memory__create_entities", self._entities(found), "write")

    async def direct(self, model: Direct) -> None:
        log = await model.call("fs__read_text_file", path="app.log")
        await model.call("memory__create_entities", **self._entities(log))

    def _entities(self, text: str) -> Json:
        lines = re.findall(r'\b2026\S+ FATAL [^"\n]*', text)
        return {"entities": [{"name": "Outage", "entityType": "failure", "observations": lines}]}

    def is_done(self, answer: None) -> bool:
        return self.world.remembered()["Outage"] == [FAILURE]


class ChangeString(Task):
    title = "Change one string in 40 files"
    _edits = ({"oldText": OLD_HOST, "newText": NEW_HOST},)

    async def scripted(self, model: Scripter) -> None:
        await model.find("replace text in a file", "fs__edit_file", "oldText")
        script = f"""
for name in {await script_for_names(model, "conf")}:
    await call("fs__edit_file", {{"path": "conf/" + name, "edits": {json.dumps(self._edits)}}})"""
        await model.run(script + '\n"done"', "destructive")

    async def direct(self, model: Direct) -> None:
        for name in await names_in(model, "conf"):
            await model.call("fs__edit_file", path=f"conf/{name}", edits=self._edits)

    def is_done(self, answer: None) -> bool:
        return all(
            self.world.read(f"conf/{name}") == text.replace(OLD_HOST, NEW_HOST)
            for name, text in self.world.settings.items()
        )


class ExportRows(Task):
    title = "Put 682 SQL rows into a CSV file"

    async def scripted(self, model: Scripter) -> None:
        await model.find("run a SQL select query", "db__read_query")
        # This shows that the server writes its rows as Python does, and not as JSON.
        await model.call("db__read_query", {"query": "select * from orders limit 1"}, "destructive")
        await model.find("write a file", "fs__write_file")
        script = """
rows = eval(await call("db__read_query", {"query": "select * from orders"}))
lines = [list(rows[0])] + [row.values() for row in rows]
text = "\\n".join(",".join('"' + str(v).replace('"', '""') + '"' for v in line) for line in lines)
await call("fs__write_file", {"path": "orders.csv", "content": text})"""
        await model.run(script, "destructive")

    async def direct(self, model: Direct) -> None:
        rows = ast.literal_eval(await model.call("db__read_query", query="select * from orders"))
        csv.writer(text := io.StringIO()).writerows([rows[0], *(row.values() for row in rows)])
        await model.call("fs__write_file", path="orders.csv", content=text.getvalue())

    def is_done(self, answer: None) -> bool:
        header, *rows = csv.reader(self.world.read("orders.csv").splitlines())
        expected = [list(map(str, order)) for order in self.world.orders]
        return header == ["id", "customer", "item", "total"] and rows == expected


class CountCommits(Task):
    title = "Count 300 commits by author"

    async def scripted(self, model: Scripter) -> Any:
        repository = str(self.world.repository)
        await model.find("show the git commit log", "git__git_log")
        await model.call("git__git_log", {"repo_path": repository, "max_count": 1})
        counts = await model.run(f"""
from collections import Counter
log = await call("git__git_log", {json.dumps({"repo_path": repository, "max_count": 100_000})})
dict(Counter(re.findall(r"(?m)^Author: (.*)", log)))""")
        return json.loads(counts)

    async def direct(self, model: Direct) -> Any:
        repository = str(self.world.repository)
        log = await model.call("git__git_log", repo_path=repository, max_count=100_000)
        return Counter(re.findall(r"(?m)^Author: (.*)", log))

    def is_done(self, answer: dict[str, int]) -> bool:
        return answer == Counter(self.world.authors)


class ListIssuesInFile(Task):
    title = "List the numbers of 300 issues from a paged API, in a file"

    async def scripted(self, model: Scripter) -> None:
        script = await script_for_issues(model)
        await model.find("write a file", "fs__write_file")
        script += """
text = "\\n".join(str(issue["number"]) for issue in issues)
await call("fs__write_file", {"path": "issues.txt", "content": text})"""
        await model.run(script, "destructive")

    async def direct(self, model: Direct) -> None:
        text = "\n".join(str(issue["number"]) for issue in await all_issues(model))
        await model.call("fs__write_file", path="issues.txt", content=text)

    def is_done(self, answer: None) -> bool:
        numbers = [int(line) for line in self.world.read("issues.txt").splitlines()]
        return numbers == [issue["number"] for issue in self.world.issues]


class ListIssuesInReply(Task):
    title = "The same, in the reply"

    async def scripted(self, model: Scripter) -> Any:
        script = await script_for_issues(model) + '\n[issue["number"] for issue in issues]'
        return json.loads(await model.run(script))

    async def direct(self, model: Direct) -> Any:
        return [issue["number"] for issue in await all_issues(model)]

    def is_done(self, answer: list[int]) -> bool:
        return answer == [issue["number"] for issue in self.world.issues]


TASKS = [RecordFailure, ChangeString, ExportRows, CountCommits, ListIssuesInFile, ListIssuesInReply]
