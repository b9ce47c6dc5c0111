import gzip
import mailbox
import random

import pytest
from samples import mbox, message, pdf

from stockade import read_documents
from stockade.core.errors import StockadeError
from stockade.formats.documents import finding as documents
from stockade.formats.documents.left_out import LeftOut, LeftOutReason
from stockade.formats.sniffing import is_pdf, looks_like_mail, opens_as_pdf

MESSAGES = [message(f"Number {n}\n\nFrom here on it is text\n" + "x" * 37 * n + "\n") for n in range(30)]


def bodies(inputs):
    return [
        document.read().partition(b"\n\n")[2].replace(b">From", b"From").strip() for document in read_documents(inputs)
    ]


@pytest.mark.parametrize("piece", [64, 1 << 20])
def test_an_mbox_written_by_the_standard_library(tmp_path, monkeypatch, piece):
    monkeypatch.setattr("stockade.formats.documents.mbox.READ_BYTES", piece)
    monkeypatch.setattr("stockade.formats.documents.mbox.MAIL_HEADER_REACH", 300)
    monkeypatch.setattr(documents, "HEAD_BYTES", max(piece, 100))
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
    with pytest.warns(UserWarning, match="subfolders skipped: 1"):
        assert len(list(read_documents(tmp_path))) == 1


def test_an_oversized_or_broken_file_does_not_stop_the_rest(tmp_path, monkeypatch):
    for name, value in {"MAX_BYTES": 3000, "READ_BYTES": 500, "HEAD_BYTES": 500}.items():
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


def read(path, content=None):
    """The bodies, and what was left out."""
    if content is not None:
        path.write_bytes(content)
    left_out = LeftOut()
    return bodies(read_documents(path, left_out)), left_out


ENVELOPES = [
    b"From \n",
    b"From -\n",
    b"From - Mon May  4 10:00:00 2026\n",
    b"From MAILER-DAEMON\n",
    b"From ann@example.org\n",
    b'From "ann lee"@example.org 2026-05-04 10:00\n',
    b"From 1790@xxx Mon May 04 10:00:00 +0000 2026\n",
    b"From ann@example.org  Mon May  4 10:00:00 2026\n>From - Tue May 05 2026 09:00:00\n",
]
NOT_ENVELOPES = [
    "From Russia with love\nYear: 1963\n",
    "From what I saw at 10:30\nNote: nothing\n",
    "From \nhere on\n",
    f"From {'1a2b' * 10} Mon Sep 17 00:00:00 2001\nFrom: Ann <ann@example.org>\nSubject: [PATCH] tidy\n",
]


@pytest.mark.parametrize("seed", range(12))
def test_any_mixture_of_envelopes_splits_where_it_was_joined(tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr("stockade.formats.documents.mbox.READ_BYTES", chance.choice([97, 5000, 1 << 20]))
    monkeypatch.setattr("stockade.formats.documents.mbox.MAIL_HEADER_REACH", 300)
    monkeypatch.setattr(documents, "HEAD_BYTES", 300)
    messages = [message(f"{n}\n\n{chance.choice(NOT_ENVELOPES)}{'x' * chance.randrange(3000)}\n") for n in range(40)]
    content = b"".join(chance.choice(ENVELOPES) + own + chance.choice([b"", b"\n"]) for own in messages)
    content = chance.choice([b"", b"\n", b"\xef\xbb\xbf"]) + content
    (tmp_path / "box").write_bytes(content.replace(b"\n", chance.choice([b"\n", b"\r\n"])))
    found = [document.read().replace(b"\r", b"") for document in read_documents(tmp_path / "box")]
    assert [own.partition(b"\n")[2].strip() for own in found] == [own.strip() for own in messages]


def test_old_line_ends_and_a_damaged_first_message(tmp_path):
    assert read(tmp_path / "mac", mbox(MESSAGES).replace(b"\n", b"\r"))[0] == bodies(MESSAGES)
    assert read(tmp_path / "cut", mbox([b"no header\n", *MESSAGES]))[0][1:] == bodies(MESSAGES)


def test_a_series_of_patches_is_an_mbox(tmp_path):
    assert read(tmp_path / "series", f"{NOT_ENVELOPES[-1]}\nchange\n\n".encode() * 3)[0] == [b"change"] * 3


@pytest.mark.parametrize(("error", "n_messages"), [(0, 4), (-9, 6), (30, 6), (10**9, 6)])
def test_a_content_length_is_believed_only_if_it_fits(tmp_path, error, n_messages):
    body = b"As you wrote:\n\n" + mbox([message("quoted in full, without any escapes\n")])
    quoting = message(body, Content_Length=len(body) + error)
    assert len(read(tmp_path / "box", mbox([MESSAGES[0], quoting, MESSAGES[1], quoting]))[0]) == n_messages


@pytest.mark.parametrize("name", ["new", "cur"])
def test_a_folder_is_not_a_maildir_by_its_name_alone(tmp_path, name):
    (tmp_path / name).mkdir()
    assert read(tmp_path / name / "box", mbox(MESSAGES))[0] == read(tmp_path)[0] == bodies(MESSAGES)


def test_thunderbirds_deleted_mail_is_counted_and_a_sender_cannot_forge_the_mark(tmp_path):
    marks = [b"X-Mozilla-Status: %04x\n" % status for status in (0x1, 0x9, 0x1008, 0x80)]
    marks += [b"Received: by mx\n" + marks[1], marks[0] + marks[1]]
    found, left_out = read(tmp_path / "Inbox", mbox(mark + message(str(n)) for n, mark in enumerate(marks)))
    assert found == [b"0", b"3", b"4", b"5"]
    assert left_out.notes() == [f"Deleted messages left out: 2; the first is {tmp_path / 'Inbox'}:2."]


def test_a_maildirs_trashed_mail_and_subfolders_are_counted(tmp_path):
    box = mailbox.Maildir(tmp_path / "Inbox")
    for flags in ("S", "ST", "T", ""):
        own = mailbox.MaildirMessage(message(f"flags {flags}"))
        own.set_subdir("cur")
        own.set_flags(flags)
        box.add(own)
    box.add_folder("Junk").add(MESSAGES[2])
    found, left_out = read(tmp_path / "Inbox")
    assert sorted(found) == sorted(read(tmp_path / "Inbox" / "cur")[0]) == [b"flags", b"flags S"]
    assert left_out.counts == {LeftOutReason.DELETED: 2, LeftOutReason.SUBFOLDER: 1}
    assert read(tmp_path / "Inbox" / ".Junk")[0] == bodies(MESSAGES[2])


def test_dovecots_dbox_is_refused_by_name(tmp_path):
    stored = b"2 M1e C6b3c039a\n\x01\x02N          0000000000000240\n" + message("one")
    (tmp_path / "storage").mkdir()
    (tmp_path / "storage" / "m.1").write_bytes(stored)
    (document,) = read_documents(tmp_path / "storage" / "m.1")
    assert "mdbox" in document.problem
    (tmp_path / "mailboxes" / "INBOX" / "dbox-Mails").mkdir(parents=True)
    (tmp_path / "dovecot.list.index.log").write_bytes(bytes(40))
    with pytest.raises(StockadeError, match=r"mdbox.*doveadm"):
        next(read_documents(tmp_path))


def test_apple_mails_attachments_are_left_out_and_other_folders_of_that_name_are_not(tmp_path):
    files = {"Data/Messages/1.emlx": "apple", "Data/Attachments/1/2/a.eml": "attached", "Saved/Attachments/a": "saved"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(message(text))
    found, left_out = read(tmp_path)
    assert (found, left_out.counts) == ([b"apple", b"saved"], {LeftOutReason.APPLE_ATTACHMENTS: 1})


def test_outlook_files_are_known_by_content(tmp_path):
    (tmp_path / "a.msg").write_bytes(bytes.fromhex("d0cf11e0a1b11ae1") + bytes(600))
    (tmp_path / "b.pst").write_bytes(b"!BDN\1\2\3\4SM" + bytes(600))
    (tmp_path / "c.msg").write_bytes(message("plain"))
    (tmp_path / "d.emlx").write_bytes(
        b"%d   \n%s<?xml version='1.0'?><plist/>" % (len(message("apple")), message("apple"))
    )
    (tmp_path / "loop").symlink_to(tmp_path)
    found, left_out = read(tmp_path)
    assert found == [b"plain", b"apple"]
    assert left_out.counts == {
        LeftOutReason.OUTLOOK_MESSAGE: 1,
        LeftOutReason.OUTLOOK_STORE: 1,
        LeftOutReason.LINKED_FOLDER: 1,
    }
    assert "readpst" in next(read_documents(tmp_path / "b.pst")).problem


@pytest.fixture
def takeout(tmp_path):
    labels = ["Inbox,Opened", "Spam", "Trash,Opened", 'Sent,\n "Bills, paid"', "=?UTF-8?Q?Inbox,Ge=C3=B6ffnet?="]
    path = tmp_path / "All #1.mbox"
    path.write_bytes(mbox(f"X-Gmail-Labels: {own}\n".encode() + message(str(n)) for n, own in enumerate(labels)))
    return path


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ("", b"0134"),
        ("#spam", b"1"),
        ("#-Spam", b"034"),
        ("#Inbox,Sent", b"034"),
        ("#Inbox,-Opened", b"4"),
        ("#Trash", b"2"),
        ('#"Bills, paid"', b"3"),
        ("#Geöffnet", b"4"),
    ],
)
def test_gmail_labels_choose_messages(takeout, choice, expected):
    found, left_out = read(f"{takeout}{choice}")
    assert b"".join(found) == expected
    assert left_out.counts.total() == 5 - len(expected)


def test_a_wrong_or_missing_choice_of_labels_is_refused(takeout):
    with pytest.raises(StockadeError, match=r"label 'junk'; it has 'Inbox'"):
        read(f"{takeout}#-Junk")
    with pytest.raises(StockadeError, match="mixes 1 messages labelled Spam with 3 others"):
        list(documents.find_sources(takeout, one_class=True))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (pdf(), "pdf opens"),
        (b"Notice: undefined variable\n" + pdf(), "pdf opens"),
        (b"x" * 5000 + pdf(), "pdf opens"),
        (pdf()[9:], "pdf opens"),
        (b"To: x\n" + pdf(), "mail pdf opens"),
        (message(pdf()), "mail opens"),
        (message("It starts with %PDF-1.4\n"), "mail"),
        (mbox([message()]), "mail"),
        (b"header,class\n%PDF-1.4,benign\n", ""),
        (b"time:utc,class\n10:00,benign\n11:00,benign\n12:00,benign\n", ""),
        (b'{"from": 1}\n{"to": 2}\n', ""),
        (b"", ""),
    ],
    ids=range(12),
)
def test_mail_and_pdfs_are_told_by_content(content, expected):
    answers = {"mail": looks_like_mail(content), "pdf": is_pdf(content), "opens": opens_as_pdf(content)}
    assert [name for name, answer in answers.items() if answer] == expected.split()
