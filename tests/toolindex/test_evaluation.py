from fractions import Fraction

import pytest

from toolindex import Document, SearchSettings, ToolIndex
from toolindex.evaluation import (
    Case,
    EvaluationError,
    Measure,
    Outcome,
    Report,
    Threshold,
    label,
    read_rows,
    run_case,
)
from toolindex.evaluation.cases import MAX_BYTES, MAX_ROWS

BOTH = ("git__git_log", "files__search")
MEANT = [("read the café menu", ("files__read_file",)), ("log, then find", BOTH), ("hi", ())]
PLAIN = 'query,relevant\nread the café menu,read_file\n"log, then find",git_log;files/search\nhi,\n'


@pytest.fixture
def load(tmp_path, catalog):
    def load(content, encoding=None):
        file = tmp_path / "cases.csv"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return label(read_rows(file, encoding), catalog)

    return load


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "\r"),
        "Our requests, 2026\n,\n" + PLAIN.replace("\n", "\r\n,\r\n\r\n"),
        PLAIN.replace("hi,", "query,relevant\nhi,N/A"),
        "sep=;\nQUERY;Expected tools\nread the café menu;files__read_file\n"
        "log, then find;git_log, files/search\nhi;\n",
        'Notes\tTool\tRequest\nx\tread_file\tread the café menu\n\t"git_log\nfiles/search"\t'
        "log, then find\n\t\thi",
        'query , tool 1 , tool 2\n read the café menu , read_file ,\n "log, then find" , git_log ,'
        " files/search\nhi , ,",
        '{"query": "read the café menu", "relevant": "read_file"}\n\n'
        '{"query": "log, then find", "relevant": ["git/git_log", "git_log", "files__search"]}\n'
        '{"query": "hi", "relevant": []}',
    ],
)
def test_a_file_means_the_same_however_it_was_saved(load, content):
    assert [(case.query, case.relevant) for case in load(content)] == MEANT


@pytest.mark.parametrize(("query", "encoding"), [("café", "cp1252"), ("погода", "cp1251")])
def test_a_code_page_is_named_and_never_guessed(load, query, encoding):
    content = f"query,relevant\n{query},\n".encode(encoding)
    assert load(content, encoding) == [Case(2, query, ())]
    with pytest.raises(EvaluationError, match="--encoding"):
        load(content)


def test_a_known_name_is_never_split(tmp_path):
    file = tmp_path / "cases.csv"
    file.write_text("query;relevant\nq;my pack/Add, remove\n")
    tool = Document("my_pack__Add__remove", "Add, remove", "my pack", "")
    assert label(read_rows(file), [tool]) == [Case(2, "q", (tool.id,))]


def test_every_unclear_name_is_reported_with_its_rows(load):
    with pytest.raises(EvaluationError) as raised:
        load("Title\n\nquery,relevant\na,git_lgo\nb,search\nc,git_lgo|zzz\n")
    assert raised.value.args == (
        "Rows 4, 6: there is no tool named git_lgo. Did you mean git__git_log?",
        "Row 5: search is ambiguous. Write crm__search or files__search.",
        "Row 6: there is no tool named zzz.",
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b\nc,d\n", "No header"),
        ("query,relevant\n", "no requests"),
        ("query,expected,tool\na,b,c\n", "expected and tool"),
        ("query,relevant\n,stack\na, b,stack\nc;stack", "Row 2.*\nRow 3: more.*\nRow 4: a cell"),
        ('query,relevant,note\na,stack,"open\nb,stack,\n', "Row 2: check its quotes"),
        ('{"query": "a"}\n{"query": 1, "relevant": []}\n{', "Row 1: exp.*\nRow 2.*\nRow 3: not"),
        pytest.param("query,relevant\n" + "a" * 8001 + ",", "8,000", id="long"),
        pytest.param("query,relevant\n" + "a,\n" * (MAX_ROWS + 1), "10,000", id="many"),
        pytest.param("x" * (MAX_BYTES + 1), "5 MB", id="large"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(load, content, cause):
    with pytest.raises(EvaluationError, match=cause):
        load(content)


def report(*outcomes):
    made = [Outcome(Case(1, "q", tuple(want)), tuple(hits), weak) for want, hits, weak in outcomes]
    return Report("any", 2, made)


def test_measures_average_over_the_requests_that_they_concern():
    scored = report(
        ("a", "axy", False),
        ("ab", "xayb", True),
        ("a", "xyz", False),
        ("", "x", True),
        ("", "xyz", False),
    )
    third, half = Fraction(1, 3), Fraction(1, 2)
    assert [scored.share(measure) for measure in Measure] == [third, half, half, third]
    assert [(miss.ranks, miss.rivals(2), miss.faults(2)) for miss in scored.misses] == [
        ({"a": 2, "b": 4}, ["x"], ["top1", "recall", "answerable_weak"]),
        ({"a": None}, ["x", "y"], ["top1", "recall"]),
        ({}, ["x", "y"], ["no_tool_weak"]),
    ]


@pytest.mark.parametrize("text", ["0.8", "80", "1", "", "101%", "-1%", "nan%"])
def test_a_threshold_is_a_percentage_with_its_sign(text):
    with pytest.raises(EvaluationError, match="with its sign"):
        Threshold.parse(Measure.TOP1, text)


def test_thresholds_are_exact_and_need_cases():
    scored = report(*[("a", "a", True)] * 29, *[("a", "x", False)] * 71)

    def passes(measure, *texts):
        return [Threshold.parse(measure, text).passes(scored) for text in texts]

    assert passes(Measure.TOP1, "28.99%", "29%", "29.01%") == [True, True, False]
    assert passes(Measure.ANSWERABLE_WEAK, "28.99%", "29%", "29.01%") == [False, True, True]
    with pytest.raises(EvaluationError, match="without a right tool"):
        passes(Measure.NO_TOOL_WEAK, "0%")


def test_a_fallback_to_keywords_is_not_scored(tmp_path, catalog):
    index = ToolIndex(SearchSettings(), tmp_path)
    index.close()
    index.update(catalog)
    case = Case(1, "commit history", ("git__git_log",))
    assert run_case(index, case, "keyword").is_first
    with pytest.raises(EvaluationError, match="hybrid cannot be measured"):
        run_case(index, case, "hybrid")


def test_half_an_emoji_is_a_bad_row(tmp_path):
    (file := tmp_path / "requests.jsonl").write_text(r'{"query": "a \ud83d", "relevant": []}')
    with pytest.raises(EvaluationError, match="Row 1: it holds half of an emoji"):
        read_rows(file)
