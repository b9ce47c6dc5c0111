import os
import re
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from mail_servers import deployed, program, write_script
from prometheus_client import generate_latest
from samples import SPAM, message

import stockade
from stockade.api import retrain as retraining
from stockade.server.judge import Judge
from stockade.server.metrics import Metrics
from stockade.server.reports.corrections import Corrections
from stockade.server.retraining.gate import Mistakes
from stockade.server.retraining.record import RetrainRecord

DAY = 24 * 3600
SETTINGS = """
[retrain]
maildirs = ["users/*"]
reports = "told"
trusted_spam = ["trusted/spam"]
trusted_ham = "trusted/ham"
"""
RETRAIN = ("retrain", "mail.stockade", "--config", "stockade.toml", "--jobs", 1)
FLAGGED = b"X-Spam-Flag: YES\n"
PASSED = b"X-Spam-Status: No, score=2.0\n"


class Site:
    """Two users' Maildirs, a trusted set and a live model."""

    def __init__(self, folder, model, mail):
        self.folder = folder
        self.model = folder / "mail.stockade"
        self.n_files = 0
        shutil.copy(model, self.model)
        (folder / "stockade.toml").write_text(SETTINGS)
        self.reports = Corrections(folder / "told")
        self.reports.prepare()
        for label, box, messages in (("spam", ".Junk", mail[0]), ("ham", "", mail[1])):
            (folder / "trusted" / label).mkdir(parents=True)
            for number, content in enumerate(messages[:20]):
                (folder / "trusted" / label / f"{number}.eml").write_bytes(content)
            for number, content in enumerate(messages[20:100]):
                self.file(content, box, user=("ann", "bob")[number % 2], days_ago=number / 4)

    def file(self, content, box="", user="ann", days_ago=30, read=True):
        self.n_files += 1
        maildir = self.folder / "users" / user / box
        for part in ("cur", "new"):
            (maildir / part).mkdir(parents=True, exist_ok=True)
        path = maildir / (f"cur/{self.n_files}:2,S" if read else f"new/{self.n_files}")
        path.write_bytes(content)
        os.utime(path, (0, time.time() - days_ago * DAY))
        return path


@pytest.fixture
def site(mail_model, mail, tmp_path):
    return Site(tmp_path, mail_model, mail)


@pytest.fixture
def trainer(monkeypatch, mail_model):
    """In place of training: it notes the files that it is given, and gives back `detector`."""

    def train(malicious, benign, **_):
        train.spam, train.ham = set(malicious), set(benign)
        return train.detector

    train.detector = stockade.load(mail_model)
    monkeypatch.setattr(retraining, "train", train)
    return train


def test_the_units_command_trains_a_model_and_puts_it_in_place(cli, site, mail, tmp_path):
    write_script(tmp_path / "stockade", "#!/bin/sh\n")
    changes = dict.fromkeys(("/etc/stockade", "/opt/stockade/bin", "/var/lib/stockade"), tmp_path)
    unit = deployed("systemd/stockade-retrain.service", changes)
    arguments = shlex.split(re.search("ExecStart=(.*)", unit.replace("\\\n", ""))[1])[1:]
    stockade.save(stockade.load(site.model).with_threshold(50), site.model)  # it misses everything
    before = site.model.read_bytes()
    site.model.chmod(0o640)
    status, output, _ = cli(*arguments, "--jobs", 1)
    assert status == 0, output
    assert re.search(r"^trusted spam +20 +\d+ +\d+$", output, re.MULTILINE)
    assert (tmp_path / "mail.stockade.previous").read_bytes() == before != site.model.read_bytes()
    assert site.model.stat().st_mode & 0o777 == 0o640
    by_hand = stockade.train(malicious=mail[0][20:100], benign=mail[1][20:100], n_jobs=1)  # cautious: few senders
    caught = [(model.decision_function(mail[0][100:]) > 0).mean() for model in (stockade.load(site.model), by_hand)]
    assert caught[0] > caught[1] - 0.1 > 0.5
    assert b'stockade_last_retrain{result="replaced"} 1.0' in generate_latest(Metrics(1, site.model))


def test_a_model_that_is_older_than_some_settings_can_be_retrained(cli, site):
    shutil.copy(Path(__file__).parents[1] / "modelfile/saved/2/mail-tiered.stockade", site.model)
    newer = '[protected_names]\n"Dana Example" = ["dana@corp.example"]\n[sign_weights]\nnear_domain = 0.1\n'
    (site.folder / "stockade.toml").write_text(SETTINGS + newer)
    assert cli(*RETRAIN, "--force")[0] == 0
    judge = Judge.load(site.model, site.folder / "stockade.toml")
    assert judge(message("agenda", From="Dana Example <a@far.test>"), "").spam


def test_the_next_model_keeps_the_rate_and_the_number_of_words(cli, site, mail):
    stockade.train(malicious=mail[0], benign=mail[1], max_fpr=0.05, words=60, output=site.model, n_jobs=1)
    assert cli(*RETRAIN, "--force")[0] == 0
    assert stockade.load(site.model).recipe.options == {"max_fpr": 0.05, "words": 60}


def test_the_units_are_valid(tmp_path):
    write_script(tmp_path / "stockade", "#!/bin/sh\n")
    units = [tmp_path / "stockade-retrain.service", tmp_path / "stockade-retrain.timer"]
    units[0].write_text(deployed(f"systemd/{units[0].name}", {"/opt/stockade/bin": tmp_path}))
    units[1].write_text(deployed(f"systemd/{units[1].name}"))
    result = subprocess.run([program("systemd-analyze"), "verify", *units], capture_output=True)
    assert result.returncode == 0
    assert b"stockade-retrain" not in result.stderr


def test_mail_that_only_the_filter_vouches_for_is_not_learned(cli, site, trainer, mail):
    spam, ham = mail[0][100:], mail[1][100:]
    spam = [content.replace(b"@example.org", b"@bulk.test") for content in spam]  # senders whom nobody reads
    sure = [content for content in spam if trainer.detector.decision_function(content)[0] > 0.5]
    body = sure[0].partition(b"\n\n")[2]
    site.file(message("We have met.", From="pat@friend.test"))
    learned = {
        site.file(FLAGGED + sure[0], ".Junk", read=False): True,
        site.file(PASSED + message("Junked by hand", From="a@b.test"), ".INBOX.Spam"): True,
        site.file(FLAGGED + message("Rescued", From="c@d.test")): False,
        site.file(ham[0], ".Archive.2025"): False,
        site.file(message("Returned", From="MAILER-DAEMON@far.test"), read=False): False,
    }
    (site.folder / "users/ann/cur/link:2,S").symlink_to(site.folder / "stockade.toml")
    phishing = message(SPAM.partition(b"\n\n")[2], From="no-reply@bank.test", Subject="winner prize")
    learned[site.file(FLAGGED + phishing, ".Junk", read=False)] = True
    left_out = [
        site.folder / "users/ann/cur/link:2,S",
        site.file(FLAGGED + b"Return-Path: <>\n" + sure[1], ".Junk"),
        site.file(FLAGGED + b"List-Post: <mailto:a@list.test>\n" + sure[2], ".Junk", read=False),
        site.file(FLAGGED + message("agenda prize", From="no-reply@shop.test"), ".Junk"),
        site.file(FLAGGED + message(body, From="pat@friend.test"), ".Junk", read=False),
        site.file(FLAGGED + message("agenda meeting minutes", From="new@firm.test"), ".Junk", read=False),
        site.file(PASSED + message(body, From="ignored@shop.test"), read=False),
        site.file(sure[3], ".Papierkorb"),
        site.file(ham[1], days_ago=181),
        site.file(PASSED + mail[1][0]),  # it is in the trusted set
    ]
    assert cli(*RETRAIN)[0] == 0
    assert {path: str(path) in trainer.spam for path in learned if str(path) in trainer.spam | trainer.ham} == learned
    assert not set(map(str, left_out)) & (trainer.spam | trainer.ham)


def test_a_user_who_rescues_much_spam_is_not_believed_on_spam_that_looks_like_a_post(cli, site, trainer, mail):
    (site.folder / "stockade.toml").write_text(SETTINGS + "latest_days = 1")
    spam = [content.replace(b"@example.org", b"@bulk.test") for content in mail[0][100:]]
    glaring = [content for content in spam if trainer.detector.decision_function(content)[0] > 2.2]
    post = FLAGGED + b"List-Post: <mailto:a@list.test>\n"
    wrong = [site.file(FLAGGED + content) for content in glaring[:8]] + [site.file(post + glaring[8])]
    right = site.file(post + mail[1][100])
    cli(*RETRAIN)
    assert trainer.ham.isdisjoint(map(str, wrong))
    assert str(right) in trainer.ham


def test_each_users_corrections_are_capped(cli, site, trainer, mail):
    (site.folder / "stockade.toml").write_text(SETTINGS + "max_corrections = 8\nlatest_days = 1")
    sure = [content for content in mail[1][100:] if trainer.detector.decision_function(content)[0] < -1]
    for content in sure[:20]:
        site.reports.report(content, "spam", "eve")
    moved = {site.file(PASSED + content, ".Junk", "bob") for content in sure[20:23]}
    rescued = {site.file(FLAGGED + b"Return-Path: <>\n" + content) for content in sure[23:40]}
    _, _, messages = cli(*RETRAIN)
    assert not any(path.endswith("=eve") for path in trainer.spam)
    assert "Left out 20: corrections by eve" in messages
    assert set(map(str, moved)) <= trainer.spam
    assert len(set(map(str, rescued)) & trainer.ham) == 8


def test_a_loss_of_bounces_stops_the_swap_even_in_small_steps(cli, site, trainer, mail):
    # These bounces quote spam. As the threshold falls they are flagged one by one, and no other ham is.
    bounces = [b"Return-Path: <>\n" + content for content in mail[0][100:140]]
    for number, content in enumerate(bounces):
        (site.folder / f"trusted/ham/bounce{number}.eml").write_bytes(content)
    base = trainer.detector
    scores = sorted(base.decision_function(bounces), reverse=True)
    stockade.save(base.with_threshold(scores[0] + 1e-6), site.model)
    trainer.detector = base.with_threshold(scores[0] - 1e-6)
    assert cli(*RETRAIN)[0] == 0
    before = site.model.read_bytes()
    trainer.detector = base.with_threshold(scores[1] - 1e-6)
    status, output, _ = cli(*RETRAIN)
    assert (status, site.model.read_bytes()) == (1, before)
    assert "Of 40 trusted bounces, the new model flags 2, and an earlier one 0." in output
    assert RetrainRecord.of(site.model).result == "kept"
    assert cli(*RETRAIN, "--force")[0] == cli(*RETRAIN)[0] == 0


def test_chance_alone_is_no_objection_and_missing_spam_is():
    assert Mistakes("trusted", "bounces", 200, 14, 17).objection() is None
    assert "misses 30, and the live one 4" in Mistakes("latest", "spam", 200, 4, 30).objection()


def test_a_dry_run_changes_no_file(cli, site, trainer):
    def files():
        return {path: path.read_bytes() for path in site.folder.iterdir() if path.is_file()}

    before = files()
    assert cli(*RETRAIN, "--dry-run")[0] == 0
    assert files() == before


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("users/*", "absent/*", "No Maildir"),
        ("reports =", "report =", "unknown setting"),
        ('reports = "told"', "days = 0", "whole number"),
        ('trusted_ham = "trusted/ham"', "", "set trusted_ham"),
        ("trusted/spam", "absent", "absent"),
        ('reports = "told"', 'spam_folders = ["Bulk"]', "no spam to learn from"),
    ],
)
def test_a_slip_is_named_and_recorded(cli, site, old, new, cause):
    (site.folder / "stockade.toml").write_text(SETTINGS.replace(old, new))
    status, _, messages = cli(*RETRAIN)
    assert status == 2
    assert cause in messages
    assert RetrainRecord.of(site.model).result == "failed"
