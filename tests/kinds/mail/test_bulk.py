"""Compiled loops change how fast mail is scored, and nothing else."""

from pathlib import Path

import pytest
from mail_forms import FORMS, sent
from samples import mbox

import stockade
from stockade.formats.documents.finding import is_large_mbox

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


def test_a_large_mbox_goes_straight_to_workers_and_keeps_its_scores(monkeypatch, tmp_path, mail):
    detector = stockade.load(SAVED / "2/mail-tiered.stockade")
    path = tmp_path / "box"
    path.write_bytes(mbox([*mail[0][:30], *mail[1][:30]]))
    expected = list(stockade.scan(detector, path, n_jobs=1))
    monkeypatch.setattr("stockade.formats.documents.finding.LARGE_MBOX_BYTES", 1000)
    monkeypatch.setattr("stockade.formats.documents.finding.BATCH_DOCUMENTS", 25)
    assert is_large_mbox(path) and not any(map(is_large_mbox, [tmp_path, SAVED / "2/mail-tiered.stockade", "-"]))
    assert list(stockade.scan(detector, path, n_jobs=2)) == expected
