"""Wanted mail that is unlike the training mail, and the spam that could hide among it."""

import random
import re
import warnings

import numpy as np
import pytest
from samples import message, multipart
from site_mail import COMMON, LIST_HOST, RELAY, WORK, received

import stockade
from stockade.detector.sources import Sources
from stockade.kinds.mail.evasion.editor import edited_message
from stockade.kinds.mail.features.tokens import mail_tokens
from stockade.kinds.mail.fingerprints import sender_key
from stockade.kinds.mail.kind import MAIL

GERMAN = "guten tag wir haben ihr angebot erhalten und bitte senden sie uns die unterlagen mit freundlichen gruessen"
RUSSIAN = "добрый день мы получили ваше предложение пришлите пожалуйста документы с уважением"  # noqa: RUF001
SECRET = "correcthorsebattery"


def with_text(template, text):
    head = re.sub(rb"(?im)^content-.*\n", b"", template.partition(b"\n\n")[0] + b"\n")
    return head + b"Content-Type: text/plain; charset=utf-8\n\n" + text.encode()


def without_route(mail):
    return re.sub(rb"(?m)^Received:.*\n(?:\t.*\n)*", b"", mail)


@pytest.fixture(scope="module")
def trained(site):
    """A third of the spam is in two languages that the ham lacks, and only spam came through the backup MX."""
    spam = [
        with_text(mail, f"{(GERMAN, RUSSIAN)[number % 2]} {COMMON[number]}") if number % 3 == 0 else mail
        for number, mail in enumerate(site[0])
    ]
    ham = [mail for mail in site[1] if RELAY.encode() not in mail]
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        detector = stockade.train(malicious=spam, benign=[*ham, with_text(ham[0], f"the key is {SECRET}")], n_jobs=1)
    return detector, [str(note.message) for note in notes]


@pytest.mark.parametrize(
    ("text", "language"),
    [
        (GERMAN, "German"),
        (RUSSIAN, "Cyrillic"),
        ("Merci pour votre réponse, nous serons là dans une heure.", "French"),
        ("来週の打ち合わせについて、よろしくおねがいします。", "Japanese"),
        ("Thank you for the report that you sent; it is on your desk. Gruß, Jürgen Müller", "English"),
        ("Thank you for the report that you sent; it is on your desk. " + "가" * 2, "English"),
        ("v1agra c1alis xanax qzx wvk", None),
    ],
)
def test_a_language_is_told_by_its_commonest_words_or_its_script(text, language):
    found = [token for token in mail_tokens(with_text(message(""), text)).others if token.startswith("language:")]
    assert found == ([f"language:{language}"] if language else [])


@pytest.mark.parametrize("text", [GERMAN, RUSSIAN])
def test_a_language_that_only_spam_was_in_flags_no_ham(trained, later, text):
    detector, notes = trained
    other_words = " ".join(text.split()[2:])
    assert (detector.decision_function([with_text(mail, other_words) for mail in later[1][:60]]) > 0).sum() <= 1
    assert (detector.decision_function([with_text(mail, other_words) for mail in later[0][:60]]) > 0).mean() > 0.6
    assert any("33% of the malicious messages are in languages" in note for note in notes)


def test_a_rare_word_of_benign_mail_stays_out_of_the_model(trained):
    assert SECRET not in trained[0].recipe.vocabulary


def test_the_lines_beneath_a_host_that_relayed_only_spam_count_against_a_message_and_never_for_it(trained, later):
    detector, _ = trained
    assert detector.recipe.doubtful == {RELAY}
    top = received(RELAY, "backup.hosting.example").encode()
    spam = [edited_message(without_route(mail), WORK[:300], []) for mail in later[0][:40]]

    def scores(*beneath):
        lines = top + (received(*beneath, by="backup.hosting.example").encode() if beneath else b"")
        return detector.decision_function([lines + mail for mail in spam])

    alone = scores()
    assert (scores(LIST_HOST, "mail.lists.example") >= alone).all()
    assert (scores("91.7.8.9", "dsl-91-7-8-9.isp.example") > alone + 0.5).mean() > 0.8
    relayed_ham = [mail for mail in later[1] if RELAY.encode() in mail]
    assert len(relayed_ham) > 50
    assert (detector.decision_function(relayed_ham) > 0).mean() <= 0.02


def test_a_long_text_does_not_add_up_to_spam_whether_shown_or_attached(tiered, later):
    words = [word for mail in later[1] for word in mail_tokens(mail).body.in_order()]
    texts = [" ".join(random.Random(seed).sample(words, 8000)) for seed in range(5)]
    shown = [message(text) for text in texts]
    attached = [
        multipart("mixed", "\nthe meeting agenda", f"Content-Disposition: attachment; filename=notes.txt\n\n{text}")
        for text in texts
    ]
    assert len(mail_tokens(attached[0]).hidden) > 1000
    assert (tiered.decision_function(shown + attached) <= 0).all()


def test_one_senders_mail_or_one_thread_has_one_key():
    mail = [
        message("a", From="Ann <ann@example.org>", Subject="lunch"),
        message("b", From="ANN@example.org", Subject="budget"),
        message("c", From="bo@example.org", Subject="lunch"),
        b"Subject: gas report 12/3\n\nd",
        b"Subject: RE: Fw: Gas report 12/4\n\ne",
    ]
    examples = MAIL.read_examples(Sources(malicious=mail[:1], benign=mail[1:]))
    keys = np.array([sender_key(envelope) for envelope in examples.envelopes], np.uint64)
    assert (keys[:, None] == keys).sum(axis=1).tolist() == [2, 2, 1, 2, 2]
