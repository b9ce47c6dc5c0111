"""Models that read text. Every evasion is replayed on the model, and its words are counted again."""

from itertools import combinations, combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from stockade import StockadeError, ThreatModel, audit
from stockade.auditing.words.edits import edited_text

SPAM = ["win", "free", "prize", "cash", "now"]
HAM = ["lunch", "see", "you", "home", "now"]


def messages(seed, count=160):
    random = np.random.default_rng(seed)
    y = np.arange(count) % 2
    chances = np.r_[np.full(5, 0.17), np.full(5, 0.03)]
    words = [random.choice(SPAM + HAM if spam else HAM + SPAM, random.integers(2, 7), p=chances) for spam in y]
    return [" ".join(own) for own in words], y


def words_changed(before, after):
    """How many words were added at the end, and how many were removed with all their copies."""
    old = before.split()
    new = after.split()
    counts = []
    for size in range(len(set(old)) + 1):
        for removed in combinations(sorted(set(old)), size):
            kept = [word for word in old if word not in removed]
            if new[: len(kept)] == kept:
                counts.append((len(new) - len(kept), size))
    return min(counts, key=sum)


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(TfidfVectorizer(), LogisticRegression()),
        make_pipeline(TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 3)), LogisticRegression()),
        make_pipeline(CountVectorizer(binary=True), RandomForestClassifier(5, random_state=0)),
    ],
    ids=["words", "characters", "trees"],
)
def test_each_evasion_is_an_edited_text_that_passes(model):
    texts, y = messages(1, 40)
    result = audit(model.fit(*messages(0)), texts, y)
    edited = result.evaded_rows()
    assert np.isfinite(result.hardness).all()
    assert (model.predict(edited) == 0).all()
    counts = [
        sum(words_changed(texts[row], text)) for row, text in zip(result.rows[result.evaded], edited, strict=True)
    ]
    assert counts == result.hardness[result.evaded].tolist()
    assert result.lower_bound.max() == 1


def test_the_search_matches_brute_force_on_word_counts():
    model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(*messages(0))
    texts, y = messages(2, 16)
    result = audit(model, texts, y, ThreatModel(direction="add"))
    paddings = [words for size in range(9) for words in combinations_with_replacement(HAM[:4], size)]
    sizes = np.array(list(map(len, paddings)))
    truth = [
        sizes[model.predict([" ".join([texts[row], *words]) for words in paddings]) == 0].min() for row in result.rows
    ]
    assert result.hardness.tolist() == truth
    assert {edit.after for index in result.evaded for edit in result.evasion(index)} == {"added"}


def test_a_text_column_beside_others_obeys_the_threat_model():
    texts, y = messages(3)
    random = np.random.default_rng(0)
    X = pd.DataFrame({"body": texts, "links": random.poisson(1 + 2 * y), "port": random.choice(["a", "b"], len(y))})
    X.index += 1000
    columns = [("text", TfidfVectorizer(), "body"), ("port", OneHotEncoder(), ["port"])]
    model = make_pipeline(ColumnTransformer(columns, remainder="passthrough"), LogisticRegression()).fit(X, y)
    threat = ThreatModel({"body": {"direction": "remove", "cost": 2}, "port": {"fixed": True}})
    result = audit(model, X[:30], y[:30], threat)
    after = result.evaded_rows()
    before = X.loc[after.index]
    added, removed = np.transpose(list(map(words_changed, before["body"], after["body"])))
    assert (model.predict(after) == 0).all()
    assert removed.any() and not added.any()
    assert after["port"].tolist() == before["port"].tolist()
    assert (2 * removed + (after["links"] != before["links"])).tolist() == result.hardness[result.evaded].tolist()


def test_functions_series_files_and_models_without_scores(tmp_path):
    texts, y = messages(4, 24)
    model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(*messages(0))
    expected = audit(model, texts, y).hardness.tolist()
    frame = pd.DataFrame({"sms": texts, "class": np.where(y, "spam", "ham")})
    frame.to_csv(tmp_path / "sms.csv", index=False)
    assert audit(model, tmp_path / "sms.csv", label="class").hardness.tolist() == expected
    from_series = audit(model, frame["sms"], y, evasions=tmp_path / "out.csv")
    assert from_series.evaded_rows().tolist() == pd.read_csv(tmp_path / "out.csv").fillna("")["text"].tolist()
    as_function = audit(lambda rows: model.predict_log_proba(rows) @ [-1, 1], texts, y, threshold=1e-9)
    assert as_function.hardness.tolist() == expected

    class OnlyLabels:
        predict = model.predict

    blind = audit(OnlyLabels(), texts, y, query_budget=400)
    assert (model.predict(blind.evaded_rows()) == 0).all()
    assert np.isfinite(blind.hardness).all()
    with pytest.raises(StockadeError, match="None at position 1"):
        audit(model, ["free", None], [1, 0])


def test_a_small_query_budget_is_kept_and_still_finds_evasions():
    model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(*messages(0))
    texts, y = messages(5, 20)
    asked = []

    class OnlyLabels:
        def predict(self, rows):
            asked.extend(rows)
            return model.predict(rows)

    audit(OnlyLabels(), texts, y, query_budget=1)
    fixed_cost = len(asked)
    asked.clear()
    result = audit(OnlyLabels(), texts, y, query_budget=12)
    assert len(asked) <= fixed_cost + 11 * y.sum()
    assert np.isfinite(result.hardness).all()


def test_evasions_of_texts_are_valid():
    model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(*messages(0))
    texts, y = messages(6, 20)
    texts = [f"{text} prize" if spam else text for text, spam in zip(texts, y, strict=True)]
    edited = audit(model, texts, y, valid=lambda rows: np.array(["prize" in text for text in rows])).evaded_rows()
    assert len(edited) == y.sum()
    assert all("prize" in text for text in edited)
    with pytest.raises(StockadeError, match="valid refuses"):
        audit(model, texts, y, valid=lambda rows: np.array(["lunch" in text for text in rows]))


def test_edits_in_the_text_itself():
    assert edited_text("Free free prize! now", ["home"], {"free", "prize"}) == "prize! now home"
    assert edited_text("cash好now", [], {"好"}) == "cash now"
    assert edited_text("http://win.example/a?win", ["docs"], {"win"}, is_url=True) == "http://.example/a?/docs"
