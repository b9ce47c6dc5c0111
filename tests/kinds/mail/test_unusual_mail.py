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


BOUNCE = """This is the mail system. Your message could not be delivered to the following recipient, and is returned.
The remote server said: mailbox unavailable, delivery failed permanently. Please contact your administrator."""
RESET = "We received a request to reset the password for your account. Click the link below, which expires in minutes."


def test_bounces_and_notices_are_delivered_when_only_spam_had_their_words(site, later):
    chance = random.Random(0)
    words = f"{BOUNCE} {RESET}".split()
    spam = [
        edited_message(mail, chance.sample(words, 12), []) if number % 8 == 0 else mail
        for number, mail in enumerate(site[0])
    ]
    detector = stockade.train(malicious=spam, benign=site[1], n_jobs=1)
    for text in (BOUNCE, RESET):
        assert not (detector.decision_function([with_text(mail, text) for mail in later[1][:100]]) > 0).any()
    assert (detector.decision_function(later[0]) > 0).mean() > 0.9


@pytest.mark.parametrize("is_a_disguise", [False, True])
def test_a_mail_servers_address_earns_credit_unless_spam_poses_as_one(site, later, is_a_disguise):
    def from_daemon(mail):
        return re.sub(rb"(?m)^From:.*", b"From: MAILER-DAEMON@far.test", mail)

    spam = [from_daemon(mail) if is_a_disguise and number % 5 == 0 else mail for number, mail in enumerate(site[0])]
    detector = stockade.train(malicious=spam, benign=site[1], n_jobs=1)
    pull = detector.scorer["envelope"].scorer.pulls[detector.recipe.position["claim:daemon"]]
    assert pull > 0 if is_a_disguise else pull < -1
    assert (detector.decision_function(list(map(from_daemon, later[0]))) > 0).mean() > 0.85


@pytest.mark.parametrize("added", [["".join(map(chr, range(0x4E00, 0x4F00)))], GERMAN.split() + RUSSIAN.split() * 3])
def test_added_foreign_words_do_no_more_to_the_text_tier_than_benign_ones(trained, later, added):
    detector, _ = trained

    def text_scores(words):
        samples = [mail_tokens(edited_message(mail, words, [])) for mail in later[0][:40]]
        return detector.scorer["text"].scorer.scores(detector.recipe.encode_samples(samples))

    assert text_scores(added).mean() > text_scores(WORK[:15]).mean()
    assert text_scores(added).mean() > text_scores([]).mean() - 0.8
