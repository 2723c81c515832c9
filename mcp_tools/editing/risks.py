"""Tools that declare no risk: what their names suggest, and a person's answers in the config."""

import glob
import re
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

from mcp_tools.editing.editor import editing
from mcp_tools.tool import Risk, Tool

_VERBS = {
    Risk.READ: "get list search find read describe show fetch view count lookup inspect check "
    "browse diff status info retrieve preview",
    Risk.WRITE: "create add append insert post send upload comment reply open start set update "
    "edit write save put patch move rename copy assign mark commit fork enable",
    Risk.DESTRUCTIVE: "delete remove drop destroy purge erase wipe truncate clear reset kill "
    "terminate revoke overwrite replace uninstall prune cancel",
}
_RISK_OF_VERB = {verb: risk for risk, verbs in _VERBS.items() for verb in verbs.split()}
_CAN_DO_ANYTHING = {"run", "execute", "exec", "eval", "evaluate", "call", "invoke"}
_TAKES_A_PROGRAM = {"query", "sql", "script", "shell", "command"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def suggest_risk(name: str) -> Risk | None:
    """The risk that a name's verbs imply, if they are known. It is only shown, never applied."""
    words = [word.lower() for word in _WORD.findall(name)]
    if any(_RISK_OF_VERB.get(word) is Risk.DESTRUCTIVE for word in words):
        return Risk.DESTRUCTIVE
    # Later words are mostly nouns, as in get_comment, unless they are joined on: get_or_create.
    verbs = [word for word in words if word in _RISK_OF_VERB or word in _CAN_DO_ANYTHING][:1]
    verbs += [word for joint, word in pairwise(words) if joint in ("and", "or", "then")]
    risks = {_RISK_OF_VERB.get(verb) for verb in verbs}
    if not risks or None in risks or _TAKES_A_PROGRAM.intersection(words):
        return None
    return Risk.WRITE if Risk.WRITE in risks else Risk.READ


def save_risks(file: Path | None, answers: Mapping[Tool, Risk]) -> None:
    with editing(file) as config:
        for tool, risk in answers.items():
            # With its pack's name, so that the answer never reaches another server's tool.
            is_prefixed = tool.name.startswith(f"{tool.pack}__")
            pattern = tool.name if is_prefixed else glob.escape(f"{tool.pack}__{tool.own_name}")
            table = config.tables("tools").get(pattern, {})
            config.put("tools", pattern, table | {"risk": risk.value})
