import random
from pathlib import Path

import numpy as np
import pytest
from random_edits import beaten_bounds

import stockade
from stockade.kinds.mail.evasion import side_effects
from stockade.kinds.mail.features.tokens import mail_tokens

FORMAT_1 = Path(__file__).parents[2] / "modelfile/saved/1/mail-capped.stockade"
VARIANTS = ["rewording alone", "rewording", "forged headers alone", "rewording and forged headers"]


@pytest.fixture(scope="module")
def audit(tiered, later):
    return stockade.audit(tiered, malicious=later[0][:40], benign=later[1][:100], n_jobs=1)


@pytest.mark.parametrize("rewording", [False, True])
@pytest.mark.parametrize("model", ["tiered", "svm", "format 1"])
def test_no_random_edits_beat_a_bound(model, rewording, tiered, site, later):
    detector = tiered if model == "tiered" else stockade.load(FORMAT_1)
    if model == "svm":
        detector = stockade.train(malicious=site[0][:100], benign=site[1][:200], model="svm")
    count, beaten = beaten_bounds(detector, later[0][:120], random.Random(0), rewording)
    assert count > 30
    assert not beaten


def test_those_edits_beat_a_bound_that_ignores_side_effects(capped, later, monkeypatch):
    monkeypatch.setattr(side_effects, "_MOVED_BY_ADDING", {})
    assert beaten_bounds(capped, later[0], random.Random(0), rewording=False)[1]


def test_an_edit_that_repairs_a_broken_body_beats_no_bound(capped, later):
    """A list has put its footer after the base64, and rewriting the part loses it."""
    footer = b"\n-- winner prize lottery, pills & million: urgent casino guarantee! http://23.1.2.3/claim\n"
    broken = [own + footer for own in later[0] if b"Encoding: base64" in own]
    count, beaten = beaten_bounds(capped, broken, random.Random(0), rewording=False)
    assert count > 20
    assert not beaten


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
    routes = {tuple(mail_tokens(own).envelope.hops) for own in later[0]}
    assert {tuple(mail_tokens(own).envelope.hops) for own in evaded} <= routes


def test_a_threat_model_can_rule_forging_out(capped, later):
    threat = stockade.ThreatModel({"forged:headers": {"fixed": True}}, direction="add")
    result = stockade.audit(capped, malicious=later[0][:5], benign=later[1][:5], threat=threat, n_jobs=1)
    assert list(result.variants) == VARIANTS[:2]


def test_explain_gives_the_audits_bound(audit, tiered, later):
    verdicts = stockade.scan(tiered, later[0][:40], explain=True, n_jobs=1)
    np.testing.assert_array_equal([verdict.explanation.edits_needed or 0 for verdict in verdicts], audit.lower_bound)
