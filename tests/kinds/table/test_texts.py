"""Columns of text and of URLs."""

from itertools import combinations
from random import Random

import numpy as np
import pandas as pd
import pytest
from random_edits import check_texts, odd_texts

import stockade
from stockade import StockadeError, ThreatModel
from stockade.formats.table.table import Table
from stockade.kinds.table.text_columns import recognised_text
from stockade.models.text import grams
from stockade.models.text.words import WORD

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SPAM = "prize winner claim bonus urgent cash voucher jackpot".split()
HAM = "lunch meeting garden tonight thanks train keys report".split()
COMMON = "the you now today call for and please".split()


def messages(seed, count, joiner=" ", start=""):
    random = np.random.default_rng(seed)
    malicious = np.arange(count) % 3 == 0
    pools = [HAM * 90 + SPAM + COMMON * 40, SPAM * 9 + HAM + COMMON * 4]
    texts = [start + joiner.join(random.choice(pools[int(own)], random.integers(5, 12))) for own in malicious]
    links = random.poisson(1 + 2 * malicious)
    return pd.DataFrame({"text": texts, "links": links, "class": np.where(malicious, "spam", "ham")})


FORMS = {
    "alone": lambda seed, count: messages(seed, count).drop(columns="links"),
    "beside a number": messages,
    "urls": lambda seed, count: messages(seed, count, "/", "http://").drop(columns="links"),
}


@pytest.fixture(scope="module", params=FORMS)
def case(request):
    """A detector, new rows and what goes between two words."""
    make = FORMS[request.param]
    detector = stockade.train(make(0, 600), label="class", random_state=0, n_jobs=1)
    return detector, make(1, 90), "/" if request.param == "urls" else " "


def test_spam_is_caught_and_stays_caught_under_padding(case):
    detector, new, joiner = case
    spam = new[new["class"] == "spam"]
    assert (detector.decision_function(new[new["class"] == "ham"]) > 0).mean() < 0.06
    assert (detector.decision_function(spam) > 0).mean() > 0.75
    for count in (2, 25, 1000):
        padded = spam.assign(text=spam["text"] + joiner + joiner.join(np.resize(HAM, count)))
        assert (detector.decision_function(padded) > 0).mean() > 0.65


def test_a_saved_model_scores_files_and_single_rows_alike(case, tmp_path):
    detector, new, _ = case
    stockade.save(detector, tmp_path / "model")
    loaded = stockade.load(tmp_path / "model")
    new.to_csv(tmp_path / "new.csv", index=False)
    expected = detector.decision_function(new)
    np.testing.assert_array_equal(loaded.decision_function(tmp_path / "new.csv"), expected)
    np.testing.assert_array_equal([loaded.decision_function(row)[0] for row in new.to_dict("records")], expected)


def test_no_fewer_edits_than_promised_evade(case):
    """Every set of removals, with the rest of the budget spent on padding or on the other cell."""
    detector, new, joiner = case
    promised = [verdict.explanation.edits_needed for verdict in stockade.scan(detector, new, explain=True)]
    assert max(filter(None, promised)) >= 3
    for row, needed in zip(new.to_dict("records"), promised, strict=True):
        words = row["text"].replace("//", "/").split(joiner)
        edited = []
        for n_removed in range(int(needed or 0)):
            spare = int(needed) - 1 - n_removed
            for removed in combinations(set(words), n_removed):
                kept = [word for word in words if word not in removed]
                edited.append(row | {"text": joiner.join(HAM[:spare] + kept)})
                if spare:
                    edited.append(row | {"text": joiner.join(kept + HAM[: spare - 1]), "links": 0})
        assert not edited or (detector.decision_function(edited) > 0).all()


def test_an_audit_finds_real_evasions_that_respect_its_bounds(case):
    detector, new, _ = case
    result = stockade.audit(detector, new, label="class")
    evaded = result.evaded_rows()
    assert len(evaded) > 15 and list(evaded) == list(new)
    assert (detector.decision_function(evaded) <= 0).all()
    assert result.n_refuted == 0 and (result.lower_bound <= result.hardness).all()
    assert result.lower_bound.mean() > 0.3 * result.hardness.mean() > 0.5


def test_added_words_provably_cannot_silence_the_guard():
    make = FORMS["alone"]
    detector = stockade.train(make(0, 600), label="class", threat=ThreatModel(direction="add"))
    result = stockade.audit(detector, make(1, 90), label="class")
    assert np.isinf(result.lower_bound).mean() > 0.65


@pytest.mark.parametrize("removes", [False, True])
def test_no_random_edits_beat_a_bound(case, removes):
    detector, new, _ = case
    spam = new[new["class"] == "spam"].to_dict("records")
    odd = [row | {"text": text} for row in spam[:4] for text in odd_texts(row["text"])]
    benign = new["text"][new["class"] == "ham"]
    tally = check_texts(detector, spam + odd, "text", benign, removes, Random(0))
    assert tally.n_covered > 3
    assert not tally.beaten


@pytest.mark.parametrize(
    "text", ["prize好 winner好 claim好", "prize\u2800winner\u3164claim", "pri\u200aze win\u200aner cl\u2800aim"]
)
def test_neither_a_chinese_character_nor_a_blank_glyph_hides_a_word(case, text):
    detector, _, joiner = case
    model = detector.recipe.texts[0].model
    if joiner == "/":
        text = text.replace("好", "/好")
    assert model.evidence([text])[0] >= model.evidence(["prize winner claim"])[0] - 1e-9


def test_an_explanation_names_words(case):
    detector, new, joiner = case
    text = joiner.join(["lunch", "Jackpot", "the", "voucher", "prize"])
    [verdict] = stockade.scan(detector, new[:1].assign(text=text), explain=True)
    assert {reason.value for reason in verdict.explanation.reasons[:3]} == {"jackpot", "voucher", "prize"}


@pytest.mark.parametrize("model", ["hardened", "svm"])
def test_other_models_learn_the_evidence(model):
    new = messages(1, 90)
    detector = stockade.train(messages(0, 600), label="class", model=model)
    result = stockade.audit(detector, new, label="class")
    assert result.accuracy > 0.85 and result.n_refuted == 0


def test_text_can_be_forced():
    random = np.random.default_rng(0)
    names = ["".join(random.choice(list("aeioutsn" if n % 2 else "qxzkvw79"), 9)) for n in range(300)]
    frame = pd.DataFrame({"name": names, "class": np.arange(300) % 2 == 0})
    with pytest.raises(StockadeError, match="--text"):
        stockade.train(frame, label="class")
    assert stockade.train(frame, label="class", text="name", holdout=0.3).held_out.accuracy > 0.95


@pytest.mark.parametrize(
    ("pattern", "is_url"),
    [
        ("call me on {}", False),
        ("恭喜您中奖了{}", False),
        ("https://example.com/{}", True),
        ("host{}.example.org", True),
        ("10.0.0.{}/login", True),
        ("report{}.pdf", None),
        ("/home/me/{}.txt", None),
        ("user{}@example.com", None),
        ("{}abcdef", None),
        ("Web Attack - Brute Force", None),
    ],
)
def test_recognition(pattern, is_url):
    found = recognised_text(Table.from_python({"column": [pattern.format(n) for n in range(100)]}), 0)
    assert (found and found.is_url) == is_url


def test_unspaced_scripts_are_cut_at_each_character():
    assert WORD.findall("win中奖 now") == ["win", "中", "奖", "now"]


def test_runs_are_summed_as_a_plain_loop_would(monkeypatch):
    monkeypatch.setattr(grams, "BLOCK_CHARACTERS", 16)
    texts = ["", "a", "été \0 🙂", "a longer text than any block", "b"]
    table = np.append(np.random.default_rng(0).normal(size=grams.N_BUCKETS), 0)

    def bucket(run):
        value = 1
        for character in run:
            value = (value ^ value >> 15 ^ ord(character)) * 0x9E3779B1 % 2**32
        return value >> 14

    def total(text):
        runs = (
            text[start:stop] for start in range(len(text)) for stop in range(start + 1, min(start + 5, len(text)) + 1)
        )
        return sum(table[bucket(run)] for run in runs)

    np.testing.assert_allclose(grams.run_sums(texts, table)[0], [total(f" {text} ") for text in texts])
