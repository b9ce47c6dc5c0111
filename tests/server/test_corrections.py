import hashlib
import json
import os
import random
import signal
import sqlite3
import string
import subprocess
import time
import warnings
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import pytest
from samples import HAM, SPAM, message, multipart
from serving import STOCKADE, serving, wait_until
from site_mail import START, received, site_mail

import stockade
from stockade.server.judge import Judge
from stockade.server.reports import corrections
from stockade.server.reports.copies import sketch_of
from stockade.server.reports.corrections import Corrections

SETTINGS = """
way_in = "delivery"
authserv_id = "mx.corp.example"
deny = ["denied.test"]
"""
THREE = ("ann", "bob", "cat")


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


BANNER = prose(99, 120)
BANK = "notices@bank.test"


def sent(words, sender="offers@shop.test", proven=False, day=0, **headers):
    """A letter from outside, with or without proof of its sender."""
    domain = sender.partition("@")[2]
    proof = f"Authentication-Results: mx.corp.example; dmarc=pass header.from={domain}\n" if proven else ""
    return (proof + received("192.0.2.9", f"mail.{domain}", when=START + day * 24 * 3600)).encode() + letter(
        words, From=sender, **headers
    )


@pytest.fixture(scope="module")
def site_model(tmp_path_factory):
    """It knows the bank, and the banner that the gateway adds."""
    notices = [sent(prose(300 + day, 30) + BANNER, BANK, proven=True, day=day) for day in range(20)]
    path = tmp_path_factory.mktemp("site") / "mail.stockade"
    with warnings.catch_warnings(action="ignore"):  # on how little mail this is
        stockade.train(
            malicious=site_mail(40, True, 0), benign=site_mail(60, False, 1) + notices, output=path, n_jobs=1
        )
    (path.parent / "settings").write_text(SETTINGS)
    return path


@pytest.fixture
def judge(site_model, tmp_path):
    """Its model suspects nothing."""
    loaded = Judge.load(site_model, site_model.parent / "settings", tmp_path / "told")
    loaded.corrections.prepare()
    return replace(loaded, detector=loaded.detector.with_threshold(99))


def scoring(judge, content, score):
    """The same judge, with its model moved so that this message gets about this score."""
    now = judge.detector.decision_function(content)[0]
    return replace(judge, detector=judge.detector.with_threshold(now - score))


@pytest.fixture
def strict(judge):
    """Its model flags everything."""
    return scoring(judge, HAM, 50)


@pytest.fixture
def let_pass(monkeypatch):
    def days(number):
        then = time.time
        monkeypatch.setattr(time, "time", lambda: then() + number * 24 * 3600)

    return days


def test_likeness_is_the_share_of_words_and_pairs_and_near_copies_share_a_key():
    def phrases(words):
        return {*words, *pairwise(words)}

    for seed in range(100):
        words = prose(seed, 10 + 3 * seed)
        other = reworded(words, 0.1, seed)
        first, second, stranger = (sketch_of(letter(text)) for text in (words, other, prose(seed + 1000)))
        assert first.likeness(second) == len(phrases(words) & phrases(other)) / len(phrases(words) | phrases(other))
        assert set(first.lookup_keys()) & set(second.lookup_keys())
        assert not set(first.lookup_keys()) & set(stranger.lookup_keys())


def test_a_report_applies_to_its_user_and_to_the_site_once_three_agree(judge):
    spam = sent(MISSED)
    judge.corrections.report(delivered(spam), "spam", "Ann@Corp.example")
    for name in ("ann", "ANN@corp.example", "<ann+shop@corp.example>"):
        assert judge(spam, name).tests == ("TAUGHT_SPAM",)
    for name in ("ANN@corp.example", "ann+2@corp.example", "root@corp.example"):  # two people so far
        judge.corrections.report(sent([*MISSED, name[-1]]), "spam", name)
    assert not any(judge(spam, name).spam for name in ("", "root", "dan", "ann@other.example"))
    judge.corrections.report(sent(reworded(MISSED, 0.05)), "spam", "../" + "é" * 300)
    assert all(judge(spam, name).spam for name in ("", "dan"))
    assert judge.corrections.withdraw(spam, "dan") == 0
    assert judge.corrections.withdraw_user("ann") >= 2
    assert not judge(spam, "dan").spam


@pytest.mark.parametrize("reporters", [THREE, [None]])
def test_a_rescue_suspends_a_report_for_the_site_until_the_admin_repeats_it(judge, reporters):
    spam = sent([*MISSED, "http://shop.test/a"])
    for user in reporters:
        judge.corrections.report(spam, "spam", user)
    judge.corrections.report(sent([*MISSED, "http://other.test/a"], "a@other.test"), "ham", "dan")
    assert judge(spam, "eve").spam
    judge.corrections.report(sent([*MISSED, "Dan", "http://shop.test/b"]), "ham", "dan")
    assert not judge(spam, "eve").spam
    assert "dan rescued" in judge(spam, "eve").account
    assert judge(spam, "ann").spam == ("ann" in reporters)
    judge.corrections.report(spam, "spam", None)
    assert judge(spam, "eve").spam


def test_a_near_copy_of_spam_needs_more_than_likeness_and_lapses(judge, let_pass):
    spam = sent([*MISSED, "http://shop.test/a"])
    judge.corrections.report(spam, "spam", None)
    words = ["Dear", "Bob", "4711", *reworded(MISSED, 0.06)]
    same_sender = sent([*words, "http://other.test/"])
    same_links = sent([*words, "http://www.shop.test/b"], "x@other.test")
    genuine = sent([*words, "http://genuine.test/"], "x@genuine.test")
    reply = sent([*words, "http://shop.test/a"], "x@other.test", In_Reply_To="<1@shop.test>")
    forged_before = sent([*words, "http://other.test/"], proven=True)
    assert judge(same_sender).tests == judge(same_links).tests == ("TAUGHT_SPAM",)
    assert not any(judge(content).spam for content in (genuine, reply, forged_before, sent(MISSED[:30] + prose(3))))
    rotated = sent([*words, "http://third.test/"], "x@other.test")
    assert [scoring(judge, content, -0.01)(content).spam for content in (rotated, genuine)] == [True, False]
    assert not judge(rotated).spam
    let_pass(31)
    assert [judge(content).spam for content in (spam, same_sender, same_links)] == [True, False, False]


def test_a_known_sender_matches_only_exact_copies(judge):
    first, second = (sent([*MISSED, code], BANK, proven=True) for code in ("482913", "771204"))
    judge.corrections.report(first, "spam", None)
    assert judge(first).spam
    assert not scoring(judge, second, -0.01)(second).spam
    assert judge(sent([*MISSED, "771204"], BANK)).spam  # unproven


def test_a_banner_is_no_likeness(judge):
    judge.corrections.report(sent(prose(201, 15) + BANNER), "spam", None)
    other = sent(prose(202, 15) + BANNER)
    assert sketch_of(other).likeness(sketch_of(sent(prose(201, 15) + BANNER))) > 0.75
    assert not judge(other).spam
    assert judge(sent([*prose(201, 15), "again", *BANNER])).spam


def test_a_rescue_trusts_one_proven_address_for_one_user_for_a_time(strict, let_pass):
    def passes(user="ann", sender="pat@supplier.test", proven=True):
        return not strict(sent(prose(7), sender, proven), user).spam

    strict.corrections.report(sent(prose(5), "pat@supplier.test"), "ham", "ann")
    assert not passes()  # that one could have been forged
    strict.corrections.report(sent(prose(6), "pat@supplier.test", proven=True), "ham", "ann")
    assert strict(sent(prose(7), "pat@supplier.test", proven=True), "ann").tests == ("RESCUED_SENDER",)
    assert not any([passes("bob"), passes(sender="kim@supplier.test"), passes(proven=False)])
    strict.corrections.report(sent(prose(8), "pat@supplier.test"), "spam", "ann")
    assert passes()  # and so could this
    strict.corrections.report(sent(prose(9), "pat@supplier.test", proven=True), "spam", "ann")
    assert not passes()
    strict.corrections.report(sent(prose(9), "pat@supplier.test", proven=True), "ham", "ann")
    let_pass(89)
    assert passes()
    let_pass(2)
    assert not passes()


def test_a_rescue_overrides_neither_the_deny_list_nor_a_program(strict):
    program = 'Content-Type: application/octet-stream; name="setup.exe"\n\nMZ'
    head = sent([], "pat@supplier.test", proven=True).partition(b"To:")[0]
    with_program = head + b"To:" + multipart("mixed", "\nhello", program).partition(b"To:")[2]
    for content in (with_program, sent(prose(6), "pat@denied.test", proven=True)):
        strict.corrections.report(content, "ham", "ann")
        assert strict(content, "ann").spam
    assert not strict(sent(prose(7), "pat@supplier.test", proven=True), "ann").spam


def test_a_rescue_clears_near_copies_but_is_no_cover_for_spam(strict):
    words = prose(4, 300)
    for user in THREE:
        assert strict(letter(words), "dan").spam
        strict.corrections.report(letter(words), "ham", user)
    assert strict(letter(reworded(words, 0.02), To="bob@example.com"), "dan").tests == ("TAUGHT_HAM",)
    attached = "Content-Type: application/zip\n\nPK"
    for abuse in (
        letter(words, From="eve@evil.test"),
        letter([*words, "http://evil.test/"]),
        letter(words + prose(5, 40)),
        multipart("mixed", "\n" + " ".join(words), attached),
    ):
        assert strict(abuse, "ann").spam


def test_a_copy_of_ham_may_not_score_much_higher_than_the_report(mail_model, tmp_path):
    judge = Judge.load(mail_model, None, tmp_path / "told").prepared()
    judge.corrections.report(letter(prose(1)), "ham", "ann")
    assert judge(letter(prose(1) + HAM_WORDS), "ann").tests == ("TAUGHT_HAM",)
    assert judge(letter(prose(1) + SPAM_WORDS), "ann").spam


def test_short_and_unreadable_messages_match_only_themselves(judge):
    unreadable = message("--x\n\n" * 30_000, "multipart/mixed; boundary=x")
    judge.corrections.report(message("Thanks a lot"), "spam", None)
    judge.corrections.report(unreadable, "ham", None)
    assert judge(delivered(message("Thanks a lot"))).tests == ("TAUGHT_SPAM",)
    assert not judge(message("Thanks a lot!")).spam
    assert judge(delivered(unreadable)).tests == ("TAUGHT_HAM",)
    assert judge(unreadable + b"more").tests == ("UNREADABLE",)


def test_one_users_reports_neither_decide_for_others_nor_crowd_out_theirs(judge):
    for user in THREE:
        judge.corrections.report(sent(reworded(MISSED, 0.05)), "spam", user)
    for number in range(25):
        judge.corrections.report(sent([*MISSED, str(number)]), "spam", "eve")
        judge.corrections.report(sent([*prose(3), str(number)]), "spam", "eve")
    assert [judge(sent(words), "dan").spam for words in (MISSED, prose(3))] == [True, False]


def test_the_maildirs_are_the_record(judge, tmp_path):
    def flagged():
        judge.corrections.prepare()
        return [judge(letter(MISSED), user).spam for user in ("ann@corp.example", "bob")]

    told = tmp_path / "told"
    judge.corrections.report(letter(MISSED), "ham", "ann")
    judge.corrections.report(delivered(letter(MISSED)), "spam", "ann@corp.example")
    assert not list(told.glob("ham/new/*"))
    (path,) = told.glob("spam/new/*")
    path = path.rename(told / "spam/cur" / f"{path.name}:2,S")
    (told / corrections.INDEX_NAME).write_bytes(b"damaged" * 999)
    with pytest.raises(stockade.StockadeError, match="delete it"):
        Corrections(told).prepare()
    (told / corrections.INDEX_NAME).unlink()
    assert flagged() == [True, False]
    path = path.rename(told / "spam/new/by-hand")
    assert flagged() == [True, True]
    path.unlink()
    assert flagged() == [False, False]


def test_a_folder_of_the_first_release_keeps_its_reporters(judge, tmp_path):
    old = tmp_path / "old"
    (old / "spam/new").mkdir(parents=True)
    reports = {"Ann": letter(MISSED), "": letter(prose(3))}
    with closing(sqlite3.connect(old / ".index.sqlite")) as index, index:
        index.execute("CREATE TABLE reports (name, label, user, time, identity, sender, parent, features, payload)")
        index.execute("PRAGMA user_version = 1")
        for user, content in reports.items():
            name = hashlib.sha256(content.strip()).hexdigest()[:40]
            (old / "spam/new" / name).write_bytes(content)
            index.execute("INSERT INTO reports VALUES (?, 'spam', ?, ?, 0, 0, 0, '', '')", (name, user, time.time()))
    judge = replace(judge, corrections=Corrections(old))
    judge.corrections.ensure_index()
    flagged = [[judge(content, user).spam for content in reports.values()] for user in ("ann", "bob")]
    assert flagged == [[True, True], [False, True]]


def test_scan_gives_the_servers_verdict_and_says_why(cli, mail_model, tmp_path):
    def scanned(name, user):
        options = ["--config", "settings", "--learn", "told", "--user", user]
        record = json.loads(cli("scan", mail_model, name, *options, "--json")[1])
        assert cli("scan", mail_model, name, *options)[1].endswith(f"\t{record['why']}\n")
        return record

    (tmp_path / "settings").write_text(SETTINGS + '[domains."Bücher.test"]\nthreshold = 99\ndeny = ["shop.test"]')
    for name, content in {"missed": letter(MISSED), "spam": SPAM, "shop": letter(MISSED, From="a@shop.test")}.items():
        (tmp_path / name).write_bytes(content)
    assert "holds no reports" in cli("scan", mail_model, "missed", "--learn", "told")[2]
    cli("learn", "told", "--spam", "missed", "--user", "ann")
    own, others = scanned("missed", "ann"), scanned("missed", "bob")
    assert (own["verdict"], own["tests"], own["points"]) == ("malicious", ["TAUGHT_SPAM"], 14)
    (report,) = tmp_path.glob("told/spam/new/*")
    assert f"ann reported this message as spam ({report.name})" in own["why"]
    assert others["verdict"] == "benign"
    assert "takes 3 users" in others["why"]
    assert max(others["tiers"].values()) == others["score"]
    (in_python,) = stockade.scan(stockade.load(mail_model), [letter(MISSED)], learn="told", user="ann")
    assert (in_python.verdict, in_python.reason) == ("malicious", own["why"])
    recipients = ("bob@corp.example", "bob@xn--bcher-kva.test")
    assert [scanned("spam", user)["verdict"] for user in recipients] == ["malicious", "benign"]
    assert ["a@shop.test is on the deny list" in scanned("shop", user)["why"] for user in recipients] == [False, True]


def test_a_delivered_message_names_its_signs(judge):
    failed = b"Authentication-Results: mx.corp.example; dmarc=fail header.from=shop.test\n" + sent(MISSED)
    headers = judge(failed).headers()
    assert headers[-1] == "X-Spam-Warning: dmarc_failed"
    assert headers[0].endswith("tests=none autolearn=no warnings=dmarc_failed")
    for judgement in (judge(sent(MISSED)), scoring(judge, failed, 1)(failed)):
        assert "warning" not in "".join(judgement.headers()).lower()


def test_every_worker_knows_at_once_and_after_a_kill_a_reload_and_a_restart(mail_model, tmp_path):
    def verdicts():
        copies = (letter(reworded(MISSED, 0.05)), letter([*FLAGGED, "thanks"]))
        return {tuple(b"Spam: True" in server.ask("CHECK", copy, "User: ann") for copy in copies) for _ in range(20)}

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
    def flagged(user="Ann@example.com"):
        command = [*STOCKADE, "filter", mail_model, "--learn", "told", "--user", user]
        return subprocess.check_output(command, input=letter(MISSED)).startswith(b"X-Spam-Flag: YES")

    (tmp_path / "missed.eml").write_bytes(letter(MISSED))
    assert cli("learn", "told")[0] == cli("learn", "told", "--spam", "absent")[0] == 2
    assert cli("learn", "told", "--spam", "missed.eml", "--user", "ann")[:2] == (0, "Reported as spam: 1\n")
    assert cli("learn", "told")[1] == "ann\tspam\t1\n"
    assert flagged()
    assert not flagged("bob")
    assert cli("learn", "told", "--forget", "missed.eml")[1] == "Withdrawn: 1\n"
    assert not flagged()
