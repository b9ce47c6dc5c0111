"""Compiled loops change how fast mail is scored, and nothing else."""

from pathlib import Path

import pytest
from mail_forms import FORMS, sent

import stockade

TEXT = "buy cheap viagra today\nfriend of mine"
SAVED = Path(__file__).parents[2] / "modelfile" / "saved"


@pytest.mark.parametrize("model", ["1/mail-capped", "1/mail-hardened", "2/mail-capped", "2/mail-tiered"])
def test_scores_are_equal_to_the_bit(set_bulk, mail, model):
    detector = stockade.load(SAVED / f"{model}.stockade")
    messages = [*mail[0][:30], *mail[1][:30], *(sent(form(TEXT)) for form in FORMS.values())]
    set_bulk(False)
    plain = detector.decision_function(messages).tolist()
    set_bulk(True)
    assert detector.decision_function(messages).tolist() == plain
    assert [detector.decision_function([message])[0] for message in messages] == plain
    assert len(set(plain)) > 30
