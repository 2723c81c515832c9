import json

import pytest

from tests.support import cli, scripted, write_config

TOOLS = [
    {"name": "list_commits", "description": "List commits, newest first."},
    {"name": "list_branches", "description": "List the branches, and their last commits."},
]


@pytest.fixture
def run(tmp_path):
    config = write_config(tmp_path, servers={"up": scripted(tmp_path, *TOOLS)})

    def run(*arguments):
        return cli(*arguments, "--config", config)

    for command in (
        ["search", "commits"],
        ["call", "up__list_branches"],
        ["search", "jazz\x1b[2J"],
    ):
        assert run(*command).returncode == 0
    return run


def listed(run, *options):
    rows = map(json.loads, run("searches", "--json", *options).stdout.splitlines())
    return [(row["query"], row["called"]) for row in rows]


def test_searches_are_listed_with_their_outcome_until_they_are_forgotten(run):
    shown = run("searches")
    first, second = shown.stdout.splitlines()
    assert first.endswith('local  "commits"  → up__list_branches (hit 2)')
    assert second.endswith("[weak]  → no hit")
    assert "\x1b" not in second
    assert "Searches: 2. Led to no call: 1. Of the rest, 0% led to the first hit." in shown.stderr
    assert listed(run, "--missed") == listed(run, "-n", 1) == [("jazz\x1b[2J", [])]

    assert "forgotten: 0" in run("searches", "--forget", "--caller", "another").stderr
    assert "forgotten: 1" in run("searches", "--forget", "--missed").stderr
    assert listed(run) == [("commits", ["up__list_branches"])]
    run("searches", "--forget")
    assert listed(run) == []


def test_an_export_is_a_file_for_eval_and_replaces_none(run, tmp_path):
    file = tmp_path / "requests.jsonl"
    assert run("searches", "--export", file).returncode == 0
    assert json.loads(file.read_text()) == {"query": "commits", "relevant": ["up__list_branches"]}
    assert json.loads(run("eval", file, "--json").stdout)["answerable"] == 1

    refused = run("searches", "--export", file, "--forget")
    assert (refused.returncode, len(listed(run))) == (2, 2)
    assert "exists" in refused.stderr

    scripted(tmp_path, TOOLS[0])
    assert ": 0." in run("searches", "--export", tmp_path / "without.jsonl").stderr


def test_a_search_that_lacked_the_called_tool_is_a_miss_with_a_label(run, tmp_path):
    run("call", "up__list_commits")
    assert run("searches", "--missed").stdout.endswith("→ up__list_commits (not among the hits)\n")
    run("searches", "--missed", "--export", file := tmp_path / "missed.jsonl")
    assert json.loads(file.read_text())["relevant"] == ["up__list_commits"]
