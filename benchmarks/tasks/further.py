"""Tasks that search, copy and change data in the other directions."""

import ast
import json
from typing import Any

from benchmarks.tasks.players import Direct, Ours, Scripter
from benchmarks.tasks.task import Task, all_issues, names_in, script_for_issues, script_for_names


class CloseDuplicates(Task):
    title = "Close the 20 duplicates among 300 issues"

    async def scripted(self, model: Scripter) -> None:
        script = await script_for_issues(model)
        await model.find("close an issue", "tracker__update_issue", "state")
        script += """
duplicates = [issue["number"] for issue in issues if "duplicate" in issue["labels"]]
for number in duplicates:
    await call("tracker__update_issue", {"number": number, "state": "closed"})
len(duplicates)"""
        await model.run(script, "destructive")

    async def direct(self, model: Direct) -> None:
        for issue in await all_issues(model):
            if "duplicate" in issue["labels"]:
                await model.call("tracker__update_issue", number=issue["number"], state="closed")

    def is_done(self, answer: None) -> bool:
        issues = self.world.issues
        return all((i["state"] == "closed") == ("duplicate" in i["labels"]) for i in issues)


class CopyToMemory(Task):
    title = "Copy 50 SQL rows into a knowledge graph"

    async def scripted(self, model: Scripter) -> None:
        await model.find("run a SQL select query", "db__read_query")
        sample = {"query": "select * from suppliers limit 1"}
        await model.call("db__read_query", sample, "destructive")
        await model.find("create entities in memory", "memory__create_entities", "entityType")
        script = """
rows = eval(await call("db__read_query", {"query": "select * from suppliers"}))
new = [{"name": r["name"], "entityType": "supplier", "observations": [r["sells"]]} for r in rows]
await call("memory__create_entities", {"entities": new})
len(new)"""
        await model.run(script, "destructive")

    async def direct(self, model: Direct) -> None:
        rows = ast.literal_eval(await model.call("db__read_query", query="select * from suppliers"))
        entities = [
            {"name": row["name"], "entityType": "supplier", "observations": [row["sells"]]}
            for row in rows
        ]
        await model.call("memory__create_entities", entities=entities)

    def is_done(self, answer: None) -> bool:
        remembered = self.world.remembered()
        return all(remembered.get(name) == [sells] for name, sells in self.world.suppliers)


class FindNotes(Task):
    title = "Name the three of 60 notes that hold a TODO"

    async def scripted(self, model: Scripter) -> Any:
        await model.find("read a text file", "fs__read_text_file")
        found = await model.run(f"""
found = []
for name in {await script_for_names(model, "notes")}:
    if "TODO" in (await call("fs__read_text_file", {{"path": "notes/" + name}})){model.text}:
        found.append(name)
found""")
        return json.loads(found)

    async def direct(self, model: Direct) -> Any:
        names = await names_in(model, "notes")
        texts = await model.call("fs__read_multiple_files", paths=[f"notes/{n}" for n in names])
        return [n for n, text in zip(names, texts.split("\n---\n"), strict=True) if "TODO" in text]

    def is_done(self, answer: list[str]) -> bool:
        return sorted(answer) == self.world.unfinished


class LookUpVersion(Task):
    title = "Look up one of 1,000 packages in a JSON file"

    async def scripted(self, model: Scripter) -> str:
        await model.find("read a text file", "fs__read_text_file")
        await model.call("fs__read_text_file", {"path": "lock.json", "head": 8})
        if isinstance(model, Ours):
            select = "packages[?name=='lib700'].version"
            return await model.call("fs__read_text_file", {"path": "lock.json"}, select=select)
        return await model.run(f"""
lock = json.loads((await call("fs__read_text_file", {{"path": "lock.json"}})){model.text})
[package["version"] for package in lock["packages"] if package["name"] == "lib700"]""")

    async def direct(self, model: Direct) -> str:
        lock = json.loads(await model.call("fs__read_text_file", path="lock.json"))
        return json.dumps([p["version"] for p in lock["packages"] if p["name"] == "lib700"])

    def is_done(self, answer: str) -> bool:
        return json.dumps([self.world.packages[700]["version"]]) in answer


class ImportRows(Task):
    title = "Load 500 CSV rows into a SQL table"

    async def scripted(self, model: Scripter) -> None:
        await model.find("read a text file", "fs__read_text_file")
        await model.call("fs__read_text_file", {"path": "prices.csv", "head": 3})
        await model.find("insert rows with SQL", "db__write_query")
        script = f"""
text = (await call("fs__read_text_file", {{"path": "prices.csv"}})){model.text}
rows = [line.split(",") for line in text.splitlines()[1:]]
values = ",".join(f"('{{sku}}',{{cents}})" for sku, cents in rows)
await call("db__write_query", {{"query": "insert into prices values " + values}})"""
        await model.run(script, "destructive")

    async def direct(self, model: Direct) -> None:
        text = await model.call("fs__read_text_file", path="prices.csv")
        rows = (line.split(",") for line in text.splitlines()[1:])
        values = ",".join(f"('{sku}',{cents})" for sku, cents in rows)
        await model.call("db__write_query", query=f"insert into prices values {values}")

    def is_done(self, answer: None) -> bool:
        return self.world.query("select * from prices") == self.world.prices


TASKS = [CloseDuplicates, CopyToMemory, FindNotes, LookUpVersion, ImportRows]
