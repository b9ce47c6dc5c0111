import os
import random
import signal
import string
import subprocess
from itertools import pairwise

import pytest
from samples import HAM, SPAM, message, multipart
from serving import STOCKADE, serving, wait_until

import stockade
from stockade.server.judge import Judge
from stockade.server.reports import corrections
from stockade.server.reports.copies import sketch_of
from stockade.server.reports.corrections import Corrections
from stockade.server.settings import Settings


def prose(seed, length=80):
    generator = random.Random(seed)
    return ["".join(generator.choices(string.ascii_lowercase, k=6)) for _ in range(length)]


def letter(words, **headers):
    return message(" ".join(words) + "\n", **headers)


def reworded(words, share, seed=0):
    places = random.Random(seed).sample(range(len(words)), round(share * len(words)))
    return [f"{word}x" if place in places else word for place, word in enumerate(words)]


def delivered(content):
    return (b"Return-Path: <a@b.test>\nX-Spam-Flag: YES\nReceived: by mx.test\n" + content).replace(b"\n", b"\r\n")


SPAM_WORDS = SPAM.decode().partition("\n\n")[2].split()
HAM_WORDS = HAM.decode().partition("\n\n")[2].split()
MISSED = HAM_WORDS + prose(1)
FLAGGED = SPAM_WORDS + prose(2, 30)


@pytest.fixture
def judge(mail_model, tmp_path):
    return Judge.load(mail_model, None, tmp_path / "told").prepared()


def test_likeness_is_the_share_of_words_and_pairs_and_near_copies_share_a_key():
    def features(words):
        return {*words, *pairwise(words)}

    for seed in range(100):
        words = prose(seed, 10 + 3 * seed)
        other = reworded(words, 0.1, seed)
        first, second, stranger = (sketch_of(letter(own)) for own in (words, other, prose(seed + 1000)))
        assert first.likeness(second) == len(features(words) & features(other)) / len(features(words) | features(other))
        assert set(first.keys) & set(second.keys)
        assert not set(first.keys) & set(stranger.keys)


def test_spam_is_known_again_under_other_headers_and_wording(judge):
    copy = letter(["Dear", "Bob", "4711", *reworded(MISSED, 0.08)], From="x@other.test", Subject="Hello Bob")
    assert not judge(letter(MISSED)).spam
    judge.corrections.report(delivered(letter(MISSED)), "spam", "ann")
    assert judge(letter(MISSED)).tests == judge(copy).tests == ("TAUGHT_SPAM",)
    assert not judge(letter(MISSED[:30] + prose(3))).spam
    assert judge.corrections.withdraw(letter(MISSED)) == 1
    assert not judge(copy).spam


def test_a_report_of_ham_clears_its_copies_but_is_no_cover_for_spam(judge):
    words = SPAM_WORDS[:5] + prose(4, 300)
    judge = Judge(judge.detector.with_threshold(-9), Settings(), judge.corrections)  # it flags everything
    judge.corrections.report(letter(words), "ham", "ann")
    assert judge(letter(reworded(words, 0.02), To="bob@example.com")).tests == ("TAUGHT_HAM",)
    attached = "Content-Type: application/zip\n\nPK"
    for abuse in (
        letter(words, From="eve@evil.test"),
        letter([*words, "http://evil.test/"]),
        letter(words + prose(5, 40)),
        multipart("mixed", "\n" + " ".join(words), attached),
    ):
        assert judge(abuse).spam


def test_a_copy_of_ham_may_not_score_much_higher_than_the_report(judge):
    judge.corrections.report(letter(MISSED), "ham", "ann")
    padded = letter(MISSED + SPAM_WORDS)
    assert judge.corrections.taught(padded, -0.6, lambda _: -1.0) == "ham"
    assert judge.corrections.taught(padded, 0.1, lambda _: -1.0) is None


def test_short_and_unreadable_messages_match_only_themselves(judge):
    unreadable = message("--x\n\n" * 30_000, "multipart/mixed; boundary=x")
    judge.corrections.report(message("Thanks a lot"), "spam", "ann")
    judge.corrections.report(unreadable, "ham", "ann")
    assert judge(delivered(message("Thanks a lot"))).tests == ("TAUGHT_SPAM",)
    assert "TAUGHT_SPAM" not in judge(message("Thanks a lot", From="bob@example.org")).tests
    assert judge(delivered(unreadable)).tests == ("TAUGHT_HAM",)
    assert judge(unreadable + b"more").tests == ("UNREADABLE",)


def test_a_busy_reporter_reaches_less_far_against_a_sure_model(judge):
    def taught(share, score):
        return judge.corrections.taught(letter(reworded(MISSED, share)), score, lambda _: score)

    judge.corrections.report(letter(MISSED), "spam", "eve")
    assert taught(0.1, -3) == "spam"
    for seed in range(corrections.BUSY_REPORTS):
        judge.corrections.report(letter(prose(100 + seed)), "spam", "eve")
    assert [taught(0.1, -3), taught(0.1, -0.5), taught(0.02, -3)] == [None, "spam", "spam"]
    assert judge.corrections.withdraw_user("eve") == corrections.BUSY_REPORTS + 1
    assert taught(0, -3) is None


def test_a_busy_reporter_clears_only_exact_copies_of_sure_spam(judge):
    for words in (FLAGGED, *map(prose, range(100, 100 + corrections.BUSY_REPORTS))):
        judge.corrections.report(letter(words), "ham", "eve")
    cases = [(FLAGGED, 3), ([*FLAGGED, "thanks"], 3), ([*FLAGGED, "thanks"], 0.5)]
    assert [judge.corrections.taught(letter(words), score, lambda _: 3) for words, score in cases] == [
        "ham",
        None,
        "ham",
    ]


def test_a_reply_that_quotes_reported_spam_is_left_to_a_sure_model(judge):
    judge.corrections.report(letter(MISSED), "spam", "ann")
    reply = letter(["Is", "this", "real", *MISSED], In_Reply_To="<1@example.org>")
    assert [judge.corrections.taught(reply, score, lambda _: 0) for score in (-2, -0.5)] == [None, "spam"]


def test_fifty_wrong_reports_leave_other_mail_alone(judge, mail):
    others = mail[0][25:] + mail[1][25:]
    before = [judge(content) for content in others]
    for spam, ham in zip(mail[0][:25], mail[1][:25], strict=True):
        judge.corrections.report(spam, "ham", "eve")
        judge.corrections.report(ham, "spam", "eve")
    assert [judge(content).spam for content in (mail[0][0], mail[1][0])] == [False, True]
    assert [judge(content) for content in others] == before


def test_the_maildirs_are_the_record(judge, tmp_path):
    told = tmp_path / "told"
    judge.corrections.report(letter(MISSED), "ham", "ann")
    judge.corrections.report(delivered(letter(MISSED)), "spam", "bob")
    assert judge(letter(MISSED)).spam
    assert not list(told.glob("ham/new/*"))
    (path,) = told.glob("spam/new/*")
    path = path.rename(told / "spam/cur" / f"{path.name}:2,S")
    (told / corrections.INDEX_NAME).write_bytes(b"damaged" * 999)
    with pytest.raises(stockade.StockadeError, match="delete it"):
        Corrections(told).prepare()
    (told / corrections.INDEX_NAME).unlink()
    assert not judge(letter(MISSED)).spam
    assert judge.prepared()(letter(MISSED)).spam
    path.unlink()
    assert not judge.prepared()(letter(MISSED)).spam


def test_every_worker_knows_at_once_and_after_a_kill_a_reload_and_a_restart(mail_model, tmp_path):
    def verdicts():
        copies = (letter(reworded(MISSED, 0.05)), letter([*FLAGGED, "thanks"]))
        return {tuple(b"Spam: True" in server.ask("CHECK", copy) for copy in copies) for _ in range(20)}

    with serving(tmp_path, mail_model, "--learn", tmp_path / "told") as server:
        assert verdicts() == {(False, True)}
        server.tell(letter(MISSED), "spam")
        server.tell(letter(FLAGGED), "ham")
        assert verdicts() == {(True, False)}
        for worker in server.workers():
            os.kill(worker, signal.SIGKILL)
        wait_until(lambda: "starting another" in server.log.read_text())
        assert verdicts() == {(True, False)}
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "reloaded" in server.log.read_text())
        assert verdicts() == {(True, False)}
    with serving(tmp_path, mail_model, "--learn", tmp_path / "told") as server:
        assert verdicts() == {(True, False)}
        server.tell(letter(MISSED), "forget")
        subprocess.run([*STOCKADE, "learn", tmp_path / "told", "--forget-user", "ann"], check=True)
        assert verdicts() == {(False, True)}


def test_the_command_needs_no_daemon(cli, mail_model, tmp_path):
    def flagged():
        command = [*STOCKADE, "filter", mail_model, "--learn", "told"]
        return subprocess.check_output(command, input=letter(MISSED)).startswith(b"X-Spam-Flag: YES")

    (tmp_path / "missed.eml").write_bytes(letter(MISSED))
    assert cli("learn", "told")[0] == cli("learn", "told", "--spam", "absent")[0] == 2
    assert cli("learn", "told", "--spam", "missed.eml", "--user", "ann")[:2] == (0, "Reported as spam: 1\n")
    assert cli("learn", "told")[1] == "ann\tspam\t1\n"
    assert flagged()
    assert cli("learn", "told", "--forget", "missed.eml")[1] == "Withdrawn: 1\n"
    assert not flagged()
