"""What a task is, and the steps that several share."""

import json
from abc import ABC, abstractmethod
from itertools import count
from typing import Any

from benchmarks.tasks.players import Direct, Scripter
from benchmarks.tasks.world import World
from mcp_tools.tool import Json


class Task(ABC):
    """The user has named the files, tables and strings. A play returns the answer, if any."""

    title: str

    def __init__(self, world: World) -> None:
        self.world = world

    @abstractmethod
    async def scripted(self, model: Scripter) -> Any: ...

    @abstractmethod
    async def direct(self, model: Direct) -> Any: ...

    @abstractmethod
    def is_done(self, answer: Any) -> bool: ...


async def script_for_names(model: Scripter, folder: str) -> str:
    """Look at the start of a folder's listing, and give an expression for its files' names."""
    await model.find("list files in a directory", "fs__list_directory")
    listing = f'(await call("fs__list_directory", {{"path": "{folder}"}})){model.text}'
    mark = (await model.run(f"{listing}[:60]")).split()[0]
    return f'{listing}.replace("{mark} ", "").splitlines()'


async def script_for_issues(model: Scripter) -> str:
    """Look at one issue, and give the lines that put all of them in `issues`."""
    await model.find("list issues", "tracker__list_issues")
    await model.call("tracker__list_issues", {"per_page": 1})
    return f"""
issues, page = [], 1
while batch := (await call("tracker__list_issues", {{"page": page, "per_page": 100}})){model.rows}:
    issues += batch
    page += 1"""


async def names_in(model: Direct, folder: str) -> list[str]:
    listing = await model.call("fs__list_directory", path=folder)
    return listing.replace("[FILE] ", "").splitlines()


async def all_issues(model: Direct) -> list[Json]:
    issues: list[Json] = []
    for page in count(1):
        reply = await model.call("tracker__list_issues", page=page, per_page=100)
        if not (batch := json.loads(reply)["result"]):
            break
        issues += batch
    return issues
