"""`salience eval`, and the functions behind it."""

import json

import pytest

from salience import InvalidInput, ScoreWeights
from salience.evaluation import Question, evaluate, read_questions
from tests.helpers.fakes import time_ago

COMMIT = "c0ffee12" * 5


@pytest.fixture
def store(open_store):
    store = open_store(embedder=None)
    store.remember("Internal APIs use tRPC", key="api")
    store.remember("Invoices go out monthly", key="billing cycle")
    store.remember("Adopt ruff", tags={"git_commit": COMMIT})
    return store


@pytest.fixture
def write_questions(tmp_path):
    def write_file(text, encoding="utf-8"):
        (tmp_path / "questions").write_bytes(text.encode(encoding))
        return tmp_path / "questions"

    return write_file


def create_question(query, *memories):
    return Question(query, tuple(frozenset({memory.id}) for memory in memories))


def test_evaluate_computes_recall_and_reciprocal_rank(store):
    [api] = store.query(key="api")
    [billing] = store.query(key="billing cycle")
    questions = [
        create_question("tRPC", api, billing),
        create_question("internal tRPC invoices", billing),
        create_question("pizza", api),
    ]
    result = evaluate(store, questions)
    assert result.recall == pytest.approx((0.5 + 1 + 0) / 3)
    assert result.mrr == pytest.approx((1 + 0.5 + 0) / 3)
    assert result.missed == ("pizza",)
    assert evaluate(store, questions, k=1).recall == pytest.approx(0.5 / 3)


def test_drift_matches_real_passes_without_counting_accesses(store):
    popular = store.remember("Deploy checklist alpha", created_at=time_ago(hours=6))
    newer = store.remember("Deploy runbook beta")
    questions = [create_question("deploy", newer), *[create_question("alpha", popular)] * 3]
    assert evaluate(store, questions, k=1).drift == 0.25
    assert evaluate(store, questions, k=1, weights=ScoreWeights(delta=0)).drift == 0
    assert {memory.access_count for memory in store.query()} == {0}
    top_ids = [store.recall(item.query, k=1)[0].memory.id for item in questions * 2]
    assert (top_ids[0], top_ids[4]) == (newer.id, popular.id)


def test_evidence_resolves_key_id_or_commit(store, write_questions):
    [api] = store.query(key="api")
    text = f"query,evidence\ntRPC,{api.short_id}\ninvoices,billing cycle\nruff APIs,{COMMIT} api\n"
    questions = read_questions(write_questions(text), store)
    assert [len(question.evidence) for question in questions] == [1, 1, 2]
    assert evaluate(store, questions).recall == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        '{"query": "APIs, café?", "evidence": ["api"]}\r\n\r\n',
        '[{"question": "APIs, café?", "evidence": "api", "kind": 3}]',
        '{"questions": [{"query": "APIs, café?", "expected": ["api", "api"]}]}',
        'query,evidence\n"APIs, café?",api\n,\n',
        "My questions\n\nEvidence;Question\r\napi;APIs, café?\r\n",
        "```csv\nquery;evidence\nAPIs, café?;api\n```\n",
        "question\tkeys\nAPIs, café?\tapi",
    ],
)
def test_read_questions_gives_same_result_for_each_format(store, write_questions, text, encoding):
    expected = [create_question("APIs, café?", *store.query(key="api"))]
    assert read_questions(write_questions(text, encoding), store) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "contains no questions"),
        ("how do services talk?,api", "no header"),
        ('{"query": "a", "evidence": "api"}\n{"query": ', "line 2 is not valid JSON"),
        ('\n{"query": "a",\n"evidence": "api"}\n\n{"query": "b"}', "line 5: The evidence is"),
        ("[" * 100_000, "line 1 is nested too deeply"),
        ('["a"]', "question 1: Expected an object like .*, not 'a'"),
        ('{"evidence": "api"}', "line 1: The query is missing"),
        ('{"query": "a", "evidence": []}', "has no evidence"),
        ('{"query": "a", "evidence": [7]}', "evidence must be a string, not int"),
        ('{"query": "a", "question": "b", "evidence": "api"}', "Keep one"),
        ("query,evidence\na,api\nb,no-pe", "line 3: No memory has the key, id or commit 'no-pe'"),
        ("query,evidence\na, b,api", "line 2 has 3 cells, but the header has 2"),
        ("query,evidence,evidence\na,api,api", "two columns"),
        ('query,evidence\n"a,api', "line 2 has a misplaced or unclosed quote"),
    ],
    ids=lambda value: value[:20],
)
def test_read_questions_error_names_cause(store, write_questions, text, message):
    with pytest.raises(InvalidInput, match=message):
        read_questions(write_questions(text), store)


def test_eval_command_compares_weights(cli, write_questions):
    cli("remember", "Deploy checklist", "--key", "old", "--importance", "1")
    cli("remember", "Deploy runbook")
    questions_path = write_questions(
        json.dumps([{"query": item, "evidence": "old"} for item in ("deploy", "pizza")])
    )
    results = cli.run_json("eval", questions_path, "-k", "1", "--weights", "gamma=-0.2")
    assert [(result["weights"]["gamma"], result["recall"]) for result in results] == [
        (0.2, 0.5),
        (-0.2, 0),
    ]
    assert "2 questions, 1 missed.\n  pizza" in cli("eval", questions_path).stdout
    assert "half_life_secs" in cli.run_failing("eval", questions_path, "--weights", "speed=2")
    assert "Cannot read" in cli.run_failing("eval", "absent.jsonl")
