import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pydantic
import pytest

from toolindex import Document, Progress, SearchSettings


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_importing_and_keyword_search_load_nothing_heavy(tmp_path):
    cache = tmp_path / "cache"
    program = """
import pathlib, sys
from toolindex import Document, SearchSettings, ToolIndex
index = ToolIndex(SearchSettings(strategy="keyword"), pathlib.Path(sys.argv[1]))
print("numpy" in sys.modules)
index.update([Document("a__b", "b", "a", "Read a file.")])
print(index.search("files").total, {"fastembed", "qdrant_client"} & set(sys.modules))
"""
    output = subprocess.check_output([sys.executable, "-c", program, cache], text=True)
    assert output.splitlines() == ["False", "1 set()"]
    assert not cache.exists()


def test_an_unknown_setting_is_refused():
    with pytest.raises(pydantic.ValidationError, match="modle"):
        SearchSettings(modle="x")


def test_only_changed_texts_are_embedded(open_index, catalog):
    index = open_index(catalog)
    before = index.embedded
    assert index.progress == Progress("ready", len(catalog), len(catalog))

    index.update([replace(catalog[0], examples=("remember this",)), *catalog[2:]])
    assert index.wait(60)
    assert index.embedded == before + 1
    assert catalog[1].id not in [hit.id for hit in index.search(catalog[1].id, limit=50).hits]


def test_a_restart_embeds_nothing_and_ranks_alike_offline(open_index, catalog, monkeypatch):
    first = open_index(catalog)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    second = open_index(catalog[::-1])
    assert (first.embedded > 0, second.embedded) == (True, 0)
    assert second.search("make a folder") == first.search("make a folder")


def test_a_damaged_embedding_cache_is_replaced(open_index, catalog, cache_dir):
    (cache_dir / "embeddings-v1.sqlite").write_bytes(b"not a database" * 100)
    assert open_index(catalog).search("make a folder").note is None
    assert open_index(catalog).embedded == 0


def test_keywords_answer_while_vectors_fill(open_index, catalog, monkeypatch):
    from toolindex.model import Model

    index = open_index([])
    go_on, embed = threading.Event(), Model.embed
    monkeypatch.setattr(Model, "embed", lambda *args: go_on.wait() and embed(*args))
    index.update(catalog)
    early = index.search("commit history")
    assert (early.hits[0].id, early.loading) == ("git__git_log", True)
    assert "keywords only" in early.note
    assert not index.wait(0)

    go_on.set()
    assert index.wait(60)
    assert not index.search("commit history").loading


def test_meaning_still_answers_while_a_few_tools_are_embedded(open_index, catalog, monkeypatch):
    from toolindex.model import Model

    index = open_index(catalog)
    go_on, embed = threading.Event(), Model.embed
    monkeypatch.setattr(Model, "embed", lambda *args: go_on.wait() and embed(*args))
    mail = Document("a__post", "post", "a", "Send an email.")
    index.update([*catalog, mail])
    index.update([*catalog[1:], mail])
    old, new = index.search("make a folder"), index.search("send an email")
    gone = index.search(catalog[0].id, limit=50)
    go_on.set()
    assert (old.hits[0].id, old.loading) == ("files__create_directory", True)
    assert (new.hits[0].id, new.weak) == (mail.id, False)
    assert catalog[0].id not in [hit.id for hit in gone.hits]
    assert index.wait(60)
    assert index.search("send an email").note is None


def test_search_by_meaning_does_not_wait_for_examples(open_index, catalog, monkeypatch):
    from toolindex.model import Model

    index = open_index(catalog)
    go_on, embed = threading.Event(), Model.embed
    phrases = tuple(f"where has parcel {n} got to" for n in range(8))

    def embed_examples_slowly(model, text):
        assert text not in phrases or go_on.wait(60)
        return embed(model, text)

    monkeypatch.setattr(Model, "embed", embed_examples_slowly)
    tool = Document("shop__lookup", "lookup", "shop", "Query a record.", phrases=phrases)
    index.update([*catalog, tool])
    eventually(lambda: index.progress.stage == "examples")
    early = index.search("make a folder")
    go_on.set()
    assert (early.hits[0].id, early.loading, early.note) == ("files__create_directory", False, None)
    assert index.wait(60)
    best = index.search("has my package arrived yet").hits[0]
    assert (best.id, best.signals["examples"] > 0) == (tool.id, True)


def test_a_new_tool_is_embedded_before_the_examples_of_older_ones(open_index, catalog, monkeypatch):
    from toolindex.model import Model

    index = open_index(catalog)
    has_changed, embedded, embed = threading.Event(), [], Model.embed

    def note(model, text):
        assert not text.startswith("example") or has_changed.wait(60)
        embedded.append(text)
        return embed(model, text)

    monkeypatch.setattr(Model, "embed", note)
    old = Document("a__b", "b", "a", "Nothing.", phrases=tuple(f"example {n}" for n in range(20)))
    index.update([*catalog, old])
    eventually(lambda: index.progress.stage == "examples")
    index.update([*catalog, old, Document("a__post", "post", "a", "Send an email.")])
    has_changed.set()
    assert index.wait(60)
    before = embedded[: embedded.index("Send an email.")]
    assert sum(text.startswith("example") for text in before) <= 1
    assert sum(text.startswith("example") for text in embedded) == 20


def test_searches_with_different_outsiders_may_overlap(open_index, catalog, monkeypatch):
    from toolindex.model import Model

    index = open_index(catalog)
    mail, sms, chat = (
        Document(f"{name}__send", "send", name, "Send a message.", examples=(f"tell by {name}",))
        for name in ("mail", "sms", "chat")
    )
    index.search("tell someone", outsiders=(mail,))
    embed = Model.embed

    def search_meanwhile(model, text):
        if text in sms.examples:
            index.search("tell someone", outsiders=(chat,))
        return embed(model, text)

    monkeypatch.setattr(Model, "embed", search_meanwhile)
    assert index.search("tell someone", outsiders=(mail, sms)).note is None


def test_searches_and_updates_may_overlap(open_index, catalog):
    index = open_index(catalog)

    def update_and_search(n):
        index.update([*catalog, Document(f"x__tool{n}", f"tool{n}", "x", "Does nothing.")])
        return index.search("commit history").hits[0].id

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(update_and_search, range(40))) == {"git__git_log"}
    assert index.wait(60)
    assert index.search("commit history").note is None


@pytest.mark.slow
def test_three_processes_share_a_folder_and_exit_mid_embedding(open_index, catalog, cache_dir):
    open_index(catalog)
    program = """
import pathlib, sys, time
from toolindex import Document, SearchSettings, ToolIndex
index = ToolIndex(SearchSettings(), pathlib.Path(sys.argv[1]))
index.update(Document(f"p__t{n}", f"t{n}", "p", f"Tool number {n}.") for n in range(1000))
while index.progress.done < 64 and not index.wait(0.01):
    pass
assert index.progress.stage == "embedding"
if sys.argv[2] == "close":
    index.close()
"""

    def run(ending):
        command = [sys.executable, "-c", program, cache_dir, ending]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        return result.returncode, result.stdout, result.stderr

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, ["close", "close", "forget"])) == [(0, "", "")] * 3
    assert open_index([Document("p__t0", "t0", "p", "Tool number 0.")]).embedded == 0
