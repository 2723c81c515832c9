"""What a model is told of a script beside its value: what it wrote, and how to go on."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import anyio.to_thread
from cachetools import FIFOCache
from mcp.types import CallToolResult, TextContent

from mcp_tools.call import Request
from mcp_tools.calls.once import also_ran_note
from mcp_tools.common.text import shorten
from mcp_tools.errors import Code, Executed, StoreError, ToolError
from mcp_tools.replies import NOTE_CHARACTERS, note, printed, reply, split_note
from mcp_tools.results import Results
from mcp_tools.results.paging import abridge
from mcp_tools.results.shapes import shape_of, shape_of_result
from mcp_tools.results.storage import new_handle
from mcp_tools.results.value import left_out
from mcp_tools.scripts.failures import THE_REST, is_about_data, is_end_of_key, is_forgotten
from mcp_tools.scripts.journal import Journal
from mcp_tools.scripts.sending import Dispatcher
from mcp_tools.scripts.values import Ending, as_result
from mcp_tools.tool import Json, Tool

_SHOWN_CHARACTERS = 3_000
_SHOWN_WRITES = 10
_SHOWN_SHAPES = 3
_SHOWN_NOTES = 8
_NO_VALUE = "The script gave no value and printed nothing. To get a value, end with an expression."
_UNSEEN_MEDIA = "It also gave an image or a file, which its value lacks. full=True has the images."
_GIST = re.compile(r"[^.:\d]*")
"""Notes that begin alike, such as those of each page of a list, are one note."""


class Report:
    """Gathers what happens in one run, and writes the run's result or error."""

    def __init__(
        self, script: Request, journal: Journal, dispatcher: Dispatcher, results: Results
    ) -> None:
        self.printed: list[str] = []
        self.failures: Counter[str] = Counter()
        self.not_started = 0
        self._script = script
        self._journal = journal
        self._dispatcher = dispatcher
        self._results = results
        self._shapes: FIFOCache[str, Callable[[], str]] = FIFOCache(_SHOWN_SHAPES)
        """Of the latest results, by tool. They are worked out only after a failure."""
        self._calls: Counter[str] = Counter()
        self._notes: dict[tuple[str, str], tuple[str, int]] = {}
        """By tool and gist: the latest text, and how many calls had one."""

    def note_result(self, tool: Tool, result: CallToolResult, *, is_full: bool) -> None:
        self._shapes[tool.name] = partial(shape_of_result, result, tool)
        self._calls[tool.name] += 1
        if text := split_note(result)[1]:
            self._note(tool.name, text)
        if not is_full and left_out(result):
            self._note(tool.name, _UNSEEN_MEDIA)

    def note_stored_value(self, value: Any) -> None:
        self._shapes["result()"] = partial(shape_of, value)

    async def result(self, ending: Ending) -> CallToolResult:
        """The script's value, what it printed, and what it may have passed over."""
        output = "".join(self.printed)
        notes = [self._counts(ending), *await self._repeats(), *self._notes_of_calls()]
        if ending.form == "nothing" and output:
            ending, output = Ending(form="text", value=output), ""
        elif ending.form == "nothing":
            notes.append(_NO_VALUE)
        result = as_result(ending)
        if output:
            result.content.append(printed(await self._in_short(output)))
        result.content += [note(shorten(text, NOTE_CHARACTERS - 1)) for text in notes]
        return result

    async def error(self, error: ToolError) -> ToolError:
        """The error, with what has been written and how to go on."""
        writes = [write.shown() for write in self._journal.sent]
        details: Json = {"line": None, **error.details, "writes": writes[-_SHOWN_WRITES:]}
        if len(writes) > _SHOWN_WRITES:
            details["all_writes"] = {
                "count": len(writes),
                "handle": await self._keep(reply(writes)),
            }
        if is_about_data(error):
            details["returns"] = {
                tool: await anyio.to_thread.run_sync(shape) for tool, shape in self._shapes.items()
            }
        if notes := self._notes_of_calls():
            details["notes"] = notes
        if output := "".join(self.printed):
            details["printed"] = await self._in_short(output)
        if key := details.pop("idempotency_key", None):
            details["key_of_that_call"] = key
        if self._has_key(error):
            details["idempotency_key"] = self._journal.key.name
        step = self._next_step(error)
        return error.but(next=step, executed=self._executed(error), details=details)

    def _has_key(self, error: ToolError) -> bool:
        """Whether a rerun needs the key, so as to repeat no write or to match an approval."""
        journal = self._journal
        if is_forgotten(error):
            return False
        needs_approval = journal.writes and error.code == Code.CONFIRMATION_REQUIRED
        is_held = error.details.get("held")
        return bool(journal.sent or needs_approval or is_held or not journal.knows_all_writes)

    def _next_step(self, error: ToolError) -> str:
        journal = self._journal
        again = (
            f'again with idempotency_key="{journal.key.name}": writes that ran are not repeated.'
        )
        saved = self._script.name if self._script.is_saved_script else None
        if error.details.get("held") and (journal.key.is_in_use or not journal.in_doubt):
            return f"Starting it afresh would repeat its writes. To go on, send it {again}"
        if doubts := self._doubts(error):
            return _after_unknown_writes(doubts)
        if is_end_of_key(error) or not self._has_key(error):
            return error.next
        if any(write.key == error.details.get("idempotency_key") for write in journal.sent):
            # A saved script that it called stopped midway. A rerun would only replay that failure.
            return f"{error.next} Then: {THE_REST}"
        so_far = f" Writes sent before it stopped: {len(journal.sent)}." if journal.sent else ""
        if saved:
            return f"{error.next}{so_far} Call {saved} {again}"
        return f"{error.next}{so_far} Send the script, fixed if need be, {again}"

    def _doubts(self, error: ToolError) -> list[Json]:
        """The writes of unknown outcome, each with the key that runs it again."""
        doubts = [write.shown() for write in self._journal.in_doubt]
        key = error.details.get("idempotency_key")
        if error.code == Code.OUTCOME_UNKNOWN and key and all(d["key"] != key for d in doubts):
            # The write was an earlier script's.
            doubts.append({"tool": error.details.get("tool", ""), "key": key})
        return doubts

    def _executed(self, error: ToolError) -> Executed:
        if is_forgotten(error) or error.code == Code.OUTCOME_UNKNOWN:
            return "unknown"
        if self._journal.in_doubt or not self._journal.knows_all_writes:
            return "unknown"
        return "yes" if self._journal.sent else "no"

    def _counts(self, ending: Ending) -> str:
        in_doubt, replayed = len(self._journal.in_doubt), self._dispatcher.replayed
        ran = "writes that ran in all runs" if replayed else "writes that ran"
        counts = {
            ran: len(self._journal.sent) - in_doubt,
            "writes that may have run": in_doubt,
            "calls that had run before, and were not repeated": replayed,
            "not started": self.not_started,
            "tasks left unfinished": ending.unfinished_tasks,
            **{f"failed with {code}": count for code, count in self.failures.most_common(3)},
        }
        parts = [f"{label}: {count}" for label, count in counts.items() if count]
        return "; ".join([f"Calls: {self._dispatcher.made}", *parts]) + "."

    async def _repeats(self) -> list[str]:
        """A note if the script or its writes also ran just before. It runs, as it may be meant."""
        finished_at = None
        if self._dispatcher.writes_sent:
            with suppress(StoreError):
                finished_at = await self._journal.key.note_finished()
        if self._script.idempotency_key:
            return []
        if finished_at:
            return [also_ran_note("This same script", finished_at)]
        if repeats := self._dispatcher.repeats:
            return [also_ran_note(f"{len(repeats)} of its writes", max(repeats))]
        return []

    def _note(self, tool: str, text: str) -> None:
        key = tool, _GIST.findall(text)[0]
        _, count = self._notes.get(key, ("", 0))
        self._notes[key] = text, count + 1

    def _notes_of_calls(self) -> list[str]:
        notes = [
            f"{tool}, in {count} of {self._calls[tool]} calls: {text}"
            for (tool, _), (text, count) in self._notes.items()
        ]
        if len(notes) > _SHOWN_NOTES:
            notes[_SHOWN_NOTES:] = [f"{len(notes) - _SHOWN_NOTES} more notes: full=True has them."]
        return notes

    async def _in_short(self, output: str) -> str:
        if len(output) <= _SHOWN_CHARACTERS:
            return output
        handle = await self._keep(CallToolResult(content=[TextContent(text=output)]))
        return f"{abridge(output, _SHOWN_CHARACTERS)}\n(Shortened. read_result {handle} has all.)"

    async def _keep(self, result: CallToolResult) -> str:
        handle = new_handle()
        with suppress(StoreError):  # What is shown is worth more than what the handle would add.
            await self._results.keep(result, self._script.caller, handle)
        return handle


def _after_unknown_writes(doubts: list[Json]) -> str:
    first = doubts[0]
    others = " Each other unknown write has its key in details.writes." if doubts[1:] else ""
    return (
        f"Check whether that call of {first['tool']} took effect. Then send a new script, without "
        "a key, that does only the work that is left; details.writes have been sent. Only if the "
        "call did not take effect, make it there as "
        f'call("{first["tool"]}", arguments, idempotency_key="{first["key"]}").{others}'
    )
