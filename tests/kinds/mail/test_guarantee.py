import random
from itertools import combinations
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import pytest
from mail_forms import sent, under_cover
from random_edits import ATTACKERS, check_mail, odd_messages
from samples import message
from site_mail import received

import stockade
from stockade import ThreatModel
from stockade.kinds.mail.edits import EditRules
from stockade.kinds.mail.evasion import attack, side_effects
from stockade.kinds.mail.evasion.bounds import Proof
from stockade.kinds.mail.evasion.editor import edited_message
from stockade.kinds.mail.features.recipe import PresenceRecipe
from stockade.kinds.mail.features.tokens import mail_tokens
from stockade.models.tokens.capped_scorer import CONTENT, Caps
from stockade.models.tokens.heaviest_scorer import UNDILUTED, HeaviestScorer

SAVED = Path(__file__).parents[2] / "modelfile/saved"
VARIANTS = ["rewording alone", "rewording", "forged headers alone", "rewording and forged headers"]


@pytest.fixture(scope="module")
def audit(tiered, later):
    return stockade.audit(tiered, malicious=later[0][:40], benign=later[1][:100], n_jobs=1)


@pytest.mark.parametrize("attacker", ATTACKERS)
@pytest.mark.parametrize("model", ["tiered", "svm", "1/mail-capped", "2/mail-tiered"])
def test_no_random_edits_beat_a_bound(model, attacker, tiered, site, later):
    if model == "svm":
        detector = stockade.train(malicious=site[0][:100], benign=site[1][:200], model="svm")
    else:
        detector = tiered if model == "tiered" else stockade.load(SAVED / f"{model}.stockade")
    draw = random.Random(f"{model} {attacker}")
    messages = later[0][:40] + draw.sample(odd_messages(plain(later[0])), 30)
    tally = check_mail(detector, messages, later[1], attacker, draw)
    assert tally.n_edited > 60
    assert (tally.beaten, tally.unforeseen) == ([], [])


def plain(messages):
    return next(message for message in messages if b"text/plain" in message and b"multipart" not in message)


def test_those_edits_beat_a_bound_that_ignores_side_effects(capped, later, monkeypatch):
    monkeypatch.setattr(side_effects, "_MOVED_BY_ADDING", {})
    tally = check_mail(capped, later[0], later[1], "padding", random.Random(0), sizes=[1, 2])
    assert tally.n_covered > 20
    assert tally.beaten and tally.unforeseen


def test_an_edit_that_repairs_a_broken_body_beats_no_bound(capped, later):
    """A list has put its footer after the base64, and rewriting the part loses it."""
    footer = b"\n-- winner prize lottery, pills & million: urgent casino guarantee! http://23.1.2.3/claim\n"
    broken = [message + footer for message in later[0] if b"Encoding: base64" in message]
    tally = check_mail(capped, broken, later[1], "padding", random.Random(0), sizes=[1, 2])
    assert tally.n_covered > 3
    assert (tally.beaten, tally.unforeseen) == ([], [])


def test_the_guards_bound_is_that_of_trying_every_set_of_rewordings():
    """Only the heaviest few words count, so rewording one lets another in."""
    words = [f"spam{letter}" for letter in ascii_lowercase[:23]]
    vocabulary = (*words, "subject:win", "subject:now")
    weights = np.random.default_rng(0).uniform(0.05, 1, len(vocabulary))
    roles = np.array([CONTENT] * len(words) + [UNDILUTED] * 2, np.int8)
    loose = [*words[:5], *vocabulary[-2:]]
    rules = EditRules.of(
        vocabulary, ThreatModel({token: {"fixed": False, "direction": "remove"} for token in loose}, fixed=True)
    )
    recipe = PresenceRecipe(vocabulary, np.ones(len(vocabulary), bool), with_length=True)
    spam = message(" ".join(words), Subject="win now")
    subsets = [removed for size in range(len(loose) + 1) for removed in combinations(loose, size)]
    scorer = HeaviestScorer(weights, roles, 0.0, Caps(1, 1, 1))
    scores = scorer.scores(
        recipe.encode_samples([mail_tokens(edited_message(spam, [], removed)) for removed in subsets])
    )
    sizes = np.array(list(map(len, subsets)))
    for cut in np.linspace(scores.min() - 0.1, scores.max() - 0.1, 12):
        truth = sizes[scores <= cut].min() if (scores <= cut).any() else np.inf
        assert Proof(scorer.with_threshold(cut), recipe, rules).cost(mail_tokens(spam)) == truth


def test_a_mail_audit_honours_the_query_budget_and_the_time_limit(tiered, later, monkeypatch):
    trials = []
    scan = attack._EditableMessage.scan
    monkeypatch.setattr(attack._EditableMessage, "scan", lambda *given: trials.append(given) or scan(*given))

    def n_trials(**effort):
        trials.clear()
        stockade.audit(tiered, malicious=later[0][:10], n_jobs=1, **effort)
        return sum(bool(edits) for _, edits in trials)

    assert n_trials(query_budget=2) <= 2 * 10 * (1 + len(VARIANTS)) < n_trials(time_limit=0) < n_trials()


def test_the_audit_covers_each_attacker_apart_and_together(audit):
    assert list(audit.variants) == VARIANTS
    assert not audit.n_refuted
    whole = audit.variants[VARIANTS[-1]]
    for found in (audit, *audit.variants.values()):
        assert (found.lower_bound <= found.hardness).all()
        assert (whole.hardness <= found.hardness).all()
    assert whole.detection_after(25) < audit.detection_after(25)
    assert (audit.lower_bound > 25).mean() > 0.5
    assert "forged:headers" in dict(whole.feature_use())


def test_every_evasion_is_a_real_message_that_passes_and_keeps_its_route(audit, tiered, later):
    evaded = audit.evaded_rows()
    assert len(evaded) == len(audit.strongest.evaded) > 10
    assert (tiered.decision_function(evaded) <= 0).all()
    routes = {tuple(mail_tokens(own).envelope.trace.steps()) for own in later[0]}
    assert {tuple(mail_tokens(own).envelope.trace.steps()) for own in evaded} <= routes


def test_a_threat_model_can_rule_forging_out(capped, later):
    threat = stockade.ThreatModel({"forged:headers": {"fixed": True}}, direction="add")
    result = stockade.audit(capped, malicious=later[0][:5], benign=later[1][:5], threat=threat, n_jobs=1)
    assert list(result.variants) == VARIANTS[:2]


def test_no_forged_header_excuses_a_program_in_unauthenticated_mail(tiered, later):
    spam = sent(under_cover("invoice.exe", b"MZ" + bytes(200)))
    result = stockade.audit(tiered, malicious=[spam], benign=later[1][:5], n_jobs=1)
    assert np.isinf(result.variants["forged headers alone"].lower_bound).all()


@pytest.mark.parametrize(("domain", "is_proven"), [("stranger.test", True), ("ledgerly.example", False)])
def test_a_forged_header_excuses_a_script_only_in_mail_from_a_known_senders_server(tiered, later, domain, is_proven):
    results = f"Authentication-Results: mx.corp.example; dkim=pass header.d={domain}\n"
    head = (results + received("45.1.2.3", f"mail.{domain}")).encode()
    spam = head + sent(under_cover("invoice.js", b"x"), sender="<a@other.test>")
    result = stockade.audit(tiered, malicious=[spam], benign=later[1][:5], n_jobs=1)
    assert np.isinf(result.variants["forged headers alone"].lower_bound[0]) == is_proven


def test_explain_gives_the_audits_bound(audit, tiered, later):
    verdicts = stockade.scan(tiered, later[0][:40], explain=True, n_jobs=1)
    np.testing.assert_array_equal([verdict.explanation.edits_needed or 0 for verdict in verdicts], audit.lower_bound)
