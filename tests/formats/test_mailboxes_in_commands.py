"""What the mailbox readers leave out, and the choice of Gmail labels, as each command and function shows them."""

import pytest
from samples import HAM, SPAM, mbox

import stockade
from stockade.core.errors import StockadeError

SIDES = {"malicious": "All.mbox#Spam", "benign": "All.mbox#-Spam"}
QUICK = {"model": "svm", "n_jobs": 1}


@pytest.fixture(autouse=True)
def takeout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kinds = [(b"Spam", SPAM)] * 20 + [(b"Inbox,Opened", HAM)] * 20 + [(b"Trash", SPAM)] * 3
    words = [bytes([97 + number % 26, 97 + number // 26]) * 3 for number in range(len(kinds))]
    messages = [b"X-Gmail-Labels: %s\n%s%s\n" % (*kind, word) for kind, word in zip(kinds, words, strict=True)]
    (tmp_path / "All.mbox").write_bytes(mbox(messages))


def test_in_python():
    with pytest.warns(UserWarning) as heard:
        detector = stockade.train(**SIDES, **QUICK)
        audit = stockade.audit(detector, **SIDES, n_jobs=1)
        stockade.compare(**SIDES, models="svm", n_splits=1, n_jobs=1)
        verdicts = [verdict.verdict for verdict in stockade.scan(detector, "All.mbox", "All.mbox#Inbox")]
    assert (detector.trained_on, audit.n_benign, audit.detection_rate) == ("40 messages", 20, 1)
    assert verdicts == ["malicious"] * 20 + ["benign"] * 40
    assert sum("trash left out: 3" in str(warning.message) for warning in heard) == 4


def test_on_the_command_line(cli):
    sides = "--malicious All.mbox#Spam --benign All.mbox#-Spam --jobs 1"
    for command in (
        f"train {sides} --model svm -o model",
        f"audit model {sides}",
        f"compare {sides} --models svm --splits 1",
        "scan model All.mbox#-Spam",
    ):
        assert "trash left out: 3" in cli(*command.split())[2]


def test_a_whole_account_is_no_class_and_is_never_overwritten():
    with pytest.raises(StockadeError, match="choose by label"):
        stockade.train(malicious="All.mbox#Spam", benign="All.mbox", **QUICK)
    with pytest.raises(StockadeError, match=r"All\.mbox"):
        stockade.train(**SIDES, **QUICK, output="All.mbox")
