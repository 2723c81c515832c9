"""Which servers a client's rule, matcher or text refers to.

A server's tools are not known until it runs, so a pattern refers to every server that could have a
tool that it matches.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from fnmatch import fnmatchcase

import regex

GATEWAY_TOOL = "mcp__mcp-tools__call_destructive_tool"

_EVERY_TOOL = re.compile(r"(mcp_*)?[*_]*|mcp\(\*(:\*)?\)", re.IGNORECASE)
_CURSOR_RULE = re.compile(r"mcp\(([^:)]+).*", re.IGNORECASE)
_LIST_OF_NAMES = re.compile(r"[\w\s,|-]+")
_MENTION = re.compile(r"mcp__(?:\((?:\?:)?([\w|-]+)\)|((?:[\w-]|\.?\*|\.\+)+))")
# Clients' own tools are capitalised, except for a few of Codex's.
_LOWERCASE_WORD = re.compile(
    r"(?<![A-Za-z\\_])(?!apply_patch|shell|exec_command|spawn_agent|update_plan)_*[a-z]{2}"
)
_SECONDS_FOR_A_MATCH = 1


def by_rule(rule: str, servers: Collection[str]) -> set[str]:
    """For a permission rule, such as `mcp__github`, `mcp__*__delete_*` or `Mcp(github:*)`."""
    if _EVERY_TOOL.fullmatch(rule := rule.strip()):
        return set()  # It covers the gateway too.
    if cursor := _CURSOR_RULE.fullmatch(rule):
        return by_name(cursor[1], servers)
    rule = rule.partition("(")[0]
    return {name for name in servers if any(_reaches(rule, start) for start in _starts(name))}


def by_name(pattern: str, servers: Collection[str]) -> set[str]:
    """For a server's name or a glob of one. Cursor puts `user-` before those of its user."""
    pattern = pattern.lower()
    return {
        name
        for name in servers
        if pattern.removeprefix("user-") == name.lower() or fnmatchcase(name.lower(), pattern)
    }


def by_matcher(matcher: str, servers: Collection[str]) -> set[str]:
    """For a hook's matcher: a list of exact names, or else an unanchored regular expression."""
    if "MCP:" in matcher:
        return set(servers)  # Cursor's name for a tool leaves out its server.
    if _LIST_OF_NAMES.fullmatch(matcher):
        return {name for tool in re.split("[|,]", matcher) for name in by_rule(tool, servers)}
    if not _LOWERCASE_WORD.search(matcher):
        return set()
    if any(map(_may_match_within_a_tool, _alternatives(matcher))):
        return set(servers)
    try:
        return {name for name in servers if any(_may_match(matcher, s) for s in _starts(name))}
    except (regex.error, TimeoutError):
        return by_mention(matcher, servers)


def matches(matcher: str, name: str) -> bool:
    """Whether a hook with this matcher runs for that name."""
    if matcher in ("", "*"):
        return True
    if _LIST_OF_NAMES.fullmatch(matcher):
        return name in map(str.strip, re.split("[|,]", matcher))
    with suppress(regex.error, TimeoutError):
        return regex.search(matcher, name, timeout=_SECONDS_FOR_A_MATCH) is not None
    return False


def by_mention(text: str, servers: Collection[str], *, globs: bool = True) -> set[str]:
    """For a script or a prompt, wherever it has a tool's name."""
    rules = set()
    for choices, rest in _MENTION.findall(text):
        for name in choices.split("|") if choices else [re.sub(r"\.[*+]", "*", rest)]:
            rules.add(f"mcp__{name if globs else name.partition('*')[0]}")
    return {name for rule in rules for name in by_rule(rule, servers)}


def _starts(server: str) -> set[str]:
    """How the names of its tools start. Codex replaces hyphens too."""
    return {f"mcp__{re.sub(odd, '_', server)}__" for odd in ("[^A-Za-z0-9_-]", "[^A-Za-z0-9_]")}


def _reaches(rule: str, start: str) -> bool:
    if f"{rule}__".startswith(start):
        return True
    if server_part := re.match(r"mcp__.+?__", rule):
        return fnmatchcase(start, server_part[0])
    return "*" in rule and start.startswith(rule.partition("*")[0])


def _alternatives(matcher: str) -> list[str]:
    """The parts between the bars that are outside any brackets."""
    return regex.split(r"(?:\\.|\[[^]]*]|(\((?:\\.|[^()]|(?1))*+\)))(*SKIP)(*FAIL)|\|", matcher)[
        ::2
    ]


def _may_match_within_a_tool(pattern: str) -> bool:
    """Such as `delete_.*`, which says nothing of the server."""
    names_a_server = "mcp" in pattern or re.search(r"[\w)]__", pattern)
    return bool(_LOWERCASE_WORD.search(pattern)) and not (names_a_server or pattern[0] == "^")


def _may_match(matcher: str, start: str) -> bool:
    """Whether a match can begin within `start`, the part of a name that is known."""
    found = regex.search(matcher, start, partial=True, timeout=_SECONDS_FOR_A_MATCH)
    return found is not None and found.start() < len(start)
