import json
import re
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from samples import message, multipart
from scipy import sparse
from site_mail import COLLEAGUES, RELAY, reformatted, site_mail
from sklearn.svm import LinearSVC

import stockade
from stockade.detector.sources import Sources
from stockade.kinds.mail.features.token_sources import TokenSource, token_sources
from stockade.kinds.mail.features.tokens import GTUBE, mail_tokens
from stockade.kinds.mail.kind import MAIL
from stockade.kinds.mail.reasons import plain_reason
from stockade.kinds.mail.training import tiers
from stockade.kinds.mail.training.thresholds import shared_cuts
from stockade.models.tokens.capped_scorer import CONTENT, CREDIT, FORM, PLAIN, SENDER_CREDIT
from stockade.models.tokens.grouped_solver import C, solve_view


def train_with_notes(spam, ham, **options):
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        detector = stockade.train(malicious=spam, benign=ham, n_jobs=1, **options)
    return detector, [str(note.message) for note in notes]


def rates(detector, mail):
    return [(detector.decision_function(own) > 0).mean() for own in mail]


def test_it_is_the_default_and_a_saved_one_scores_the_same(tiered, later, tmp_path):
    assert (tiered.model, [tier.name for tier in tiered.scorer.tiers]) == (
        "tiered",
        ["guard", "text", "envelope", "signs"],
    )
    stockade.save(tiered, tmp_path / "model")
    loaded = stockade.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.decision_function(later[0]), tiered.decision_function(later[0]))
    caught, lost = rates(tiered, later)
    assert caught > 0.95
    assert lost <= 0.01


def test_one_message_a_batch_and_training_give_the_same_rows(tiered, later):
    hidden = message("<p>please click here</p><p hidden>click here winner prize please</p>", "text/html")
    mail = [*later[0][:30], hidden, message(""), *later[1][:30]]
    samples = [mail_tokens(own) for own in mail]
    batch = tiered.recipe.encode_samples(samples).toarray()
    assert batch.min() == -1
    np.testing.assert_array_equal(batch, [tiered.recipe.encode_samples([own]).toarray()[0] for own in samples])
    examples = MAIL.read_examples(Sources(malicious=mail[:32], benign=mail[32:]), tiered)
    np.testing.assert_array_equal(batch, examples.encoded_by(tiered.recipe).toarray())


def test_the_guards_score_is_the_stated_formula_and_its_credit_is_bounded(capped, later):
    guard = capped.scorer
    recipe = capped.recipe
    for content in later[0][:10] + later[1][:10]:
        tokens = mail_tokens(content)
        present = {*tokens.shown, *recipe.site.route_tokens(tokens.envelope), *recipe.site.sign_tokens(tokens.envelope)}
        columns = [recipe.position[token] for token in present if token in recipe.position]
        total = np.bincount(guard.roles[columns], guard.weights[columns], 5)
        diluted = total[CONTENT] * (150 / (50 + min(tokens.n_words, 300))) ** 0.5
        credit = min(1.5, -total[CREDIT] + min(0.7, -total[SENDER_CREDIT]))
        expected = guard.bias + diluted + total[PLAIN] + min(1, total[FORM]) - credit
        assert capped.decision_function(content)[0] == pytest.approx(expected)
    assert guard.weights[token_sources(recipe.vocabulary) == TokenSource.WORD].min() == pytest.approx(-tiers.MAX_CREDIT)


def test_the_view_solver_agrees_with_liblinear(monkeypatch):
    monkeypatch.setattr("stockade.models.tokens.grouped_solver.MOST_EPOCHS", 600)
    random = np.random.default_rng(0)
    present = random.random((80, 12)) < 0.4
    malicious = present[:, :3].sum(axis=1) + random.normal(0, 0.5, 80) > 1.2
    values = random.uniform(0.5, 2, 12)
    groups = (np.arange(12) % 2).astype(np.int8)
    pulls, bias = solve_view(sparse.csr_array(present), malicious, np.arange(80), values, groups, 0)
    X = present * values
    X /= np.sqrt(5 * (np.column_stack([(X[:, groups == own] ** 2).sum(axis=1) for own in (0, 1)]) + 10))[:, groups]
    reference = LinearSVC(C=C, tol=1e-8, max_iter=100_000).fit(X, malicious)
    np.testing.assert_allclose([*pulls / values, bias], [*reference.coef_[0], *reference.intercept_], atol=1e-3)


def test_thresholds_hold_their_rate_and_ignore_a_few_wild_scores():
    random = np.random.default_rng(0)
    fresh = random.gumbel(size=(2, 200_000))
    found = []
    for _ in range(20):
        scores = random.gumbel(size=(2, 2000))
        scores[:, :4] = 50
        cuts = shared_cuts({"a": scores[0], "b": scores[1]}, {"a": 0.7, "b": 0.3}, 0.005)
        found.append(((fresh[0] > cuts["a"].threshold) | (fresh[1] > cuts["b"].threshold)).mean())
    assert 0.001 < min(found) < max(found) < 0.0075


def test_two_samples_of_one_site_give_about_the_same_catch(tiered, later):
    other, _ = train_with_notes(site_mail(300, spam=True, seed=4), site_mail(700, spam=False, seed=5))
    assert rates(other, later) == pytest.approx(rates(tiered, later), abs=0.02)


def test_misfiled_mail_is_listed_and_does_not_set_the_threshold(tiered, site, later, tmp_path):
    misfiled = site_mail(10, spam=True, seed=6)
    for number, content in enumerate(misfiled):
        (tmp_path / f"{number}.eml").write_bytes(content)
    dirty, notes = train_with_notes(site[0] + site_mail(3, spam=False, seed=7), [*site[1], tmp_path])
    as_benign = [note for note in notes if "misfiled as benign" in note]
    assert len(as_benign) >= 7
    assert all(str(tmp_path) in note for note in as_benign)
    assert rates(dirty, later)[0] >= 0.97 * rates(tiered, later)[0]


def test_a_message_in_both_classes_is_left_out_but_a_clone_of_its_words_is_not(site):
    spam, ham = site[0][:20], site[1][:20]
    clone = re.sub(rb"\nFrom: .*", b"\nFrom: x@other.example", ham[1])
    examples = MAIL.read_examples(Sources(malicious=[*spam, b"X-Spam-Flag: YES\n" + ham[0], clone], benign=ham))
    assert np.bincount(examples.malicious).tolist() == [19, 21]
    assert sum("In both classes" in note for note in examples.notes) == 1
    with pytest.raises(stockade.StockadeError, match="do not overlap"):
        stockade.train(malicious=spam, benign=spam + ham)


def test_forwarded_spam_teaches_the_inner_message_and_not_the_colleague(site):
    forwards = [
        multipart("mixed", "\nlook at this one", f"Content-Type: message/rfc822\n\n{own.decode()}")
        for own in site[0][:20]
    ]
    direct, forwarded = (
        MAIL.read_examples(Sources(malicious=own, benign=site[1][:20])) for own in (site[0][:20], forwards)
    )
    np.testing.assert_array_equal(forwarded.fingerprints(), direct.fingerprints())
    assert forwarded.envelopes[:20] == direct.envelopes[:20]
    assert "forward others: 20" in forwarded.notes[0]


def test_encoding_and_the_form_of_to_change_no_score(tiered, later):
    for content in later[1][:15]:
        assert np.ptp(tiered.decision_function(reformatted(content))) == 0


def test_all_the_formatting_that_spam_has_flags_nothing_by_itself(tiered):
    origins = token_sources(tiered.recipe.vocabulary)
    is_form = np.isin(origins, (TokenSource.FORM, TokenSource.FIELD, TokenSource.LAYOUT, TokenSource.ENCODING))
    for tier in tiered.scorer.tiers[:3]:
        row = np.zeros((1, tiered.recipe.n_columns))
        row[0, : len(origins)] = is_form & (tier.scorer.slopes[: len(origins)] > 0)
        assert row.any()
        sums = tier.scorer.sums(sparse.csr_array(row))
        scorer = tier.scorer if tier.name != "envelope" else replace(tier.scorer, needed=None)
        assert scorer.score_of(sums)[0] <= 1e-9


def test_ham_without_html_is_said_beside_the_rate(site):
    plain = [own for own in site[1] if b"text/html" not in own]
    detector, notes = train_with_notes(site[0][:50], plain, model="capped", holdout=0.05)
    assert any("does not hold for HTML" in note for note in notes)
    assert "does not hold for HTML" in str(detector.held_out)


def test_too_little_mail_says_how_much_is_needed(site):
    with pytest.raises(stockade.StockadeError, match="3, where 5 are needed"):
        stockade.train(malicious=site[0][:3], benign=site[1])
    detector, notes = train_with_notes(site[0][:5], site[1][:5])
    assert any("at least 200 benign" in note for note in notes)
    assert (detector.decision_function(site[1][:5]) <= 0).all()


def test_every_token_has_a_reason_in_plain_words(tiered):
    for token in tiered.recipe.vocabulary:
        reason = plain_reason(token)
        assert not re.search(r"[=_{]|words like \"(?!update|user|suspend|verify|login|ssn|brand)", reason), token


def test_explanations_and_headers_tell_nothing_that_the_model_stores(cli, tiered):
    stockade.save(tiered, "model")
    Path("fraud.eml").write_bytes(message("are you at your desk", From=f"{COLLEAGUES[0]} <boss@freemail.example>"))
    text = cli("scan", "model", "fraud.eml", "--explain")[1]
    assert "the name of a colleague or a regular service, used from another domain (+1.50)" in text
    record = json.loads(cli("scan", "model", "fraud.eml", "--explain", "--json")[1])
    assert record["reasons"][0]["feature"] == "sign:trusted_name"
    assert not any(secret in text + json.dumps(record) for secret in ("corp.example", RELAY))
    samples = [mail_tokens(Path("fraud.eml").read_bytes())]
    assert tiered.reason_names(samples[0], tiered.recipe.encode_samples(samples)) == ("SENDER",)


def test_gtube_is_spam_under_a_new_model_and_an_old_one(tiered):
    old = stockade.load(Path(__file__).parents[2] / "modelfile/saved/1/mail-hardened.stockade")
    for detector in (tiered, old):
        assert detector.predict([message(b"meeting agenda\n" + GTUBE), message("meeting agenda gtube")]).tolist() == [
            "malicious",
            "benign",
        ]
