import shutil

import pytest

from mcp_tools.config import load_config
from toolindex import SearchSettings
from toolindex.model import Prefixes, load_model, locate_model

DEFAULT_FOLDER = "Xenova--all-MiniLM-L6-v2"
QUANTIZED = "onnx/model_quantized.onnx"


@pytest.fixture
def own_folder(open_index, catalog, models, tmp_path):
    open_index(catalog)  # Downloads the model, and fills the embedding cache with its vectors.
    ignore = shutil.ignore_patterns(".cache")
    return shutil.copytree(models / DEFAULT_FOLDER, tmp_path / "own", ignore=ignore)


def test_a_model_in_a_folder_never_gets_another_models_vectors(open_index, catalog, own_folder):
    settings = {"model": str(own_folder), "model_file": QUANTIZED}
    first = open_index(catalog, **settings)
    assert first.search("make a folder").hits[0].id == "files__create_directory"
    assert first.embedded > 0
    assert open_index(catalog, **settings).embedded == 0
    assert open_index(catalog, **settings, pooling="cls").embedded == first.embedded

    with (own_folder / "tokenizer.json").open("a") as file:
        file.write("\n")
    assert open_index(catalog, **settings).embedded == first.embedded


def test_a_model_from_a_hub_is_named_by_repository_and_file(open_index, catalog):
    index = open_index(catalog, model="Xenova/all-MiniLM-L6-v2", model_file="onnx/model.onnx")
    ranking = index.search("make a folder")
    assert (ranking.hits[0].id, ranking.note) == ("files__create_directory", None)


def test_one_of_fastembeds_own_names_runs(open_index, catalog, own_folder, tmp_path, monkeypatch):
    """With the default model's files where the download would have put that model's."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    name = "sentence-transformers/all-MiniLM-L6-v2"
    files = locate_model(SearchSettings(model=name), tmp_path / "other" / "models")
    assert files.repository == "Qdrant/all-MiniLM-L6-v2-onnx"
    shutil.copytree(own_folder, files.folder)
    (files.folder / QUANTIZED).rename(files.folder / files.model_file)
    ranking = open_index(catalog, folder=tmp_path / "other", model=name).search("make a folder")
    assert (ranking.hits[0].id, ranking.note) == ("files__create_directory", None)


def test_a_model_that_cannot_be_had_is_named(open_index, catalog, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    for model, cause in (("nobody/nothing", "downloaded"), (str(tmp_path / "gone"), "loaded")):
        note = open_index(catalog, folder=tmp_path / "bare", model=model).search("commit").note
        assert f"the model {model} could not be {cause}" in note
    assert not (tmp_path / "gone").exists()


def test_the_default_model_is_found_not_to_read_chinese(models):
    model = load_model(SearchSettings(), models, lambda progress: None)
    assert (model.readable_share("weather"), model.readable_share("天气")) == (1, 0)


def test_a_relative_folder_follows_the_config(tmp_path):
    (tmp_path / "config.toml").write_text('search.model = "./models/mine"')
    assert load_config(tmp_path / "config.toml").search.model == str(tmp_path / "models" / "mine")


def test_prefixes_go_before_queries_and_documents(models):
    settings = SearchSettings(query_prefix="question: ", document_prefix="answer: ")
    plain, prefixed = (load_model(s, models, lambda _: None) for s in (SearchSettings(), settings))
    assert prefixed.embed("rain") == pytest.approx(plain.embed("answer: rain"))
    assert prefixed.embed_queries(["rain"])[0] == pytest.approx(plain.embed("question: rain"))


def test_a_prefix_never_gets_the_vectors_made_without_it(open_index, catalog):
    first = open_index(catalog)
    assert first.model.identity == "Xenova/all-MiniLM-L6-v2"  # The key of caches that users hold.
    assert open_index(catalog, document_prefix="").embedded == 0
    assert open_index(catalog, document_prefix="passage: ").embedded == first.embedded > 0


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"model": "intfloat/multilingual-e5-large"}, ("query: ", "passage: ")),
        ({"model": "/models/E5-small-v2"}, ("query: ", "passage: ")),
        ({"model": "intfloat/e5-base-v2", "document_prefix": ""}, ("query: ", "")),
        ({"model": "intfloat/multilingual-e5-large-instruct"}, ("", "")),
        ({"model": "/e5-small/another"}, ("", "")),
    ],
)
def test_an_e5_model_gets_its_prefixes_unasked(settings, expected):
    assert Prefixes.of(SearchSettings(**settings)) == expected
