import gzip
import mailbox

import pytest
from samples import mbox, message

from stockade import read_documents
from stockade.readers import documents

MESSAGES = [message(f"Number {n}\n\nFrom here on it is text\n" + "x" * 37 * n + "\n") for n in range(30)]


def bodies(inputs):
    return [
        document.read().partition(b"\n\n")[2].replace(b">From", b"From").strip() for document in read_documents(inputs)
    ]


@pytest.mark.parametrize("piece", [64, 1 << 20])
def test_an_mbox_written_by_the_standard_library(tmp_path, monkeypatch, piece):
    monkeypatch.setattr(documents, "READ_BYTES", piece)
    monkeypatch.setattr(documents, "MBOX_PROBE_BYTES", max(piece, 100))
    box = mailbox.mbox(tmp_path / "Junk")
    for content in MESSAGES:
        box.add(content)
    box.close()
    (tmp_path / "unescaped.gz").write_bytes(gzip.compress(mbox(MESSAGES)))
    assert bodies(tmp_path / "Junk") == bodies(tmp_path / "unescaped.gz") == bodies(MESSAGES)
    assert [document.source for document in read_documents(tmp_path / "Junk")][-1].endswith("Junk:30")


def test_a_maildir_gives_its_own_mail_only(tmp_path):
    box = mailbox.Maildir(tmp_path / "Inbox")
    box.add(mbox(MESSAGES[:2]))  # one message, whatever it contains
    box.add_folder("Junk").add(MESSAGES[2])
    for stray in ("tmp/half", "dovecot.index"):
        (tmp_path / "Inbox" / stray).write_bytes(MESSAGES[3])
    assert len(list(read_documents(tmp_path))) == 1


def test_an_oversized_or_broken_file_does_not_stop_the_rest(tmp_path, monkeypatch):
    for name, value in {"MAX_BYTES": 3000, "READ_BYTES": 500, "MBOX_PROBE_BYTES": 500}.items():
        monkeypatch.setattr(documents, name, value)
    huge = message("y" * 9000)
    for name, content in {
        "a": mbox([MESSAGES[0], huge, MESSAGES[1]]),
        "b.eml": huge,
        "c.gz": gzip.compress(MESSAGES[5])[:-9],
        "d": MESSAGES[2],
    }.items():
        (tmp_path / name).write_bytes(content)
    assert [document.problem is None for document in read_documents(tmp_path)] == [
        True,
        False,
        True,
        False,
        False,
        True,
    ]
