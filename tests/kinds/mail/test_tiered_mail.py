import json
import re
import warnings
from dataclasses import replace
from itertools import permutations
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
from stockade.models.tokens.balance_scorer import DOUBT
from stockade.models.tokens.capped_scorer import CONTENT, CREDIT, FORM, PLAIN, SENDER_CREDIT
from stockade.models.tokens.grouped_scorer import NO_CEILING, GroupedScorer
from stockade.models.tokens.grouped_solver import C, solve_grouped
from stockade.models.tokens.heaviest_scorer import UNDILUTED, dilution
from stockade.models.tokens.parts import four_grams, parts_of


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


def words_and_lengths(recipe, tokens, with_hidden):
    """The columns that one reading of a message has, and its length."""
    route, named = recipe.route_tokens(tokens.envelope)
    hidden = {*tokens.hidden, *named} & recipe.position.keys() if with_hidden else set()
    present = {*tokens.shown, *route, *recipe.site.sign_tokens(tokens.envelope), *hidden}
    columns = np.array([recipe.position[token] for token in present if token in recipe.position])
    return columns, tokens.n_words + len(hidden & tokens.hidden)


def with_hidden_words(later):
    spam, ham = (" ".join(word for one in mail[:9] for word in mail_tokens(one).body.in_order()) for mail in later)
    return [
        message(f"<p>{shown}</p><p hidden>{unseen}</p>", "text/html") for shown, unseen in permutations((spam, ham))
    ]


def test_the_guards_score_is_the_stated_formula_and_its_credit_is_bounded(capped, later):
    guard = capped.scorer
    caps = guard.caps

    def reading(columns, length):
        weights = guard.weights[columns].astype(float)
        roles = guard.roles[columns]
        total = np.bincount(roles, weights, 7)
        content = sum(sorted(weights[roles == CONTENT])[-20:]) * dilution(length)
        undiluted = sum(sorted(weights[roles == UNDILUTED])[-10:])
        credit = min(caps.credit, -total[CREDIT] + min(caps.sender_credit, -total[SENDER_CREDIT]))
        return guard.bias + content + undiluted + total[PLAIN] + min(caps.form, total[FORM]) - credit

    mail = later[0][:10] + later[1][:10] + with_hidden_words(later)
    samples = list(map(mail_tokens, mail))
    expected = [
        max(reading(*words_and_lengths(capped.recipe, one, hidden)) for hidden in (False, True)) for one in samples
    ]
    np.testing.assert_allclose(capped.decision_function(mail), expected)
    effects = [guard.bias + guard.effects(capped.recipe.encode_samples([one])).sum() for one in samples]
    np.testing.assert_allclose(effects, expected)
    is_word = token_sources(capped.recipe.vocabulary) == TokenSource.WORD
    assert guard.weights[is_word].min() == pytest.approx(-tiers.MAX_CREDIT)


def test_the_text_tiers_score_is_the_stated_formula(tiered, later):
    text = tiered.scorer["text"].scorer
    for tokens in map(mail_tokens, later[0][:5] + later[1][:5] + with_hidden_words(later)):
        odds = [
            text.odds[words_and_lengths(tiered.recipe, tokens, hidden)[0]].astype(float) for hidden in (False, True)
        ]
        balance = max((some.sum() - DOUBT) / (np.abs(some).sum() + DOUBT) for some in odds)
        row = tiered.recipe.encode_samples([tokens])
        assert text.scores(row) == pytest.approx(text.grouped.scores(row) + balance)


def test_four_grams_are_those_of_each_word_between_spaces():
    words = ["ab", "", "abab", "né", "ababab", "x"]
    padded = [f"   {word}   ".encode() if word else b"" for word in words]
    expected = [{text[start : start + 4] for start in range(len(text) - 3)} for text in padded]
    grams = four_grams(words)
    assert (grams @ grams.T).toarray().tolist() == [[len(first & second) for second in expected] for first in expected]


def test_the_svm_with_shared_parts_agrees_with_liblinear(monkeypatch):
    monkeypatch.setattr("stockade.models.tokens.grouped_solver.MOST_EPOCHS", 900)
    random = np.random.default_rng(0)
    present = random.random((80, 12)) < 0.4
    malicious = present[:, :3].sum(axis=1) + random.normal(0, 0.5, 80) > 1.2
    grams = sparse.csr_array(1.0 * (random.random((12, 5)) < 0.3))
    parts = parts_of(grams, np.arange(12) > 1, np.arange(17) != 4)
    values = random.uniform(0.5, 2, 17)
    groups = (np.arange(12) % 2).astype(np.int8)
    sizes = np.array([1.4, 0.5])
    pulls, masses, bias = solve_grouped(
        sparse.csr_array(present), malicious, np.arange(80), parts, values, groups, sizes, 0
    )
    by_token = parts.toarray() * values
    by_group = (present * (by_token**2).sum(axis=1)) @ np.eye(2)[groups]
    X = (present * (sizes / np.sqrt(5 * (by_group + 10)))[:, groups]) @ by_token
    reference = LinearSVC(C=C, tol=1e-8, max_iter=100_000).fit(X, malicious)
    scorer = GroupedScorer(pulls, masses, groups, np.full(2, NO_CEILING), bias)
    np.testing.assert_allclose(scorer.scores(sparse.csr_array(1 * present)), reference.decision_function(X), atol=1e-3)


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
    sources = token_sources(tiered.recipe.vocabulary)
    is_form = np.isin(sources, (TokenSource.FORM, TokenSource.FIELD, TokenSource.LAYOUT, TokenSource.ENCODING))
    for tier in tiered.scorer.tiers[:3]:
        row = np.zeros((1, tiered.recipe.n_columns))
        row[0, : len(sources)] = is_form & (tier.scorer.slopes[: len(sources)] > 0)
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
    Path("fraud.eml").write_bytes(message("are you at your desk", From=f"{COLLEAGUES[0]} <boss@1edgerly.example>"))
    text = cli("scan", "model", "fraud.eml", "--explain")[1]
    assert "the sender's domain is a known one in look-alike letters (+1.50)" in text
    record = json.loads(cli("scan", "model", "fraud.eml", "--explain", "--json")[1])
    assert record["reasons"][0]["feature"] == "sign:lookalike_domain"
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
