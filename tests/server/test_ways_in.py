"""The same mail through each recipe's real servers. Its verdict must be that of a scan of the stored message."""

import email
import os
import re
import smtplib
import subprocess
from contextlib import contextmanager
from email.utils import formatdate
from functools import partial
from typing import NamedTuple

import mail_servers
import pytest
from mail_servers import DEPLOY, GENUINE, Client, deployed, program
from serving import STOCKADE, serving, wait_until
from site_mail import LIST_HOST, received, site_mail

import stockade
from stockade.server.judge import Judge

SETTINGS = """
authserv_id = "mx.test"
allow = ["ann@partner.example"]
deny = ["denied.example"]
"""
PARTNER = Client("203.0.113.200", "out.partner.example", "out.partner.example")
HOME = Client("91.2.30.4", "dsl-91-2-30-4.isp.example", "laptop")
RECORDS = {
    "partner.example": f"v=spf1 ip4:{PARTNER.address} ~all",
    "corp.example": "v=spf1 -all",
    "_dmarc.corp.example": "v=DMARC1; p=none",
}
FORGED = (
    "Authentication-Results: mx.test; dkim=pass header.d=partner.example\n"
    "Received-SPF: pass envelope-from=ann@partner.example\n"
    "X-Envelope-From: <ann@partner.example>\n"
    f"Received: from {PARTNER.name} ({PARTNER.name} [{PARTNER.address}]) by mx.test with ESMTP id 1\n"
)
NOTE = "thanks for the draft, please review the agenda and the budget for our meeting"
OFFER = "winner prize lottery pills million urgent casino guarantee free offer click $100 !! http://45.1.2.3/claim"


class Letter(NamedTuple):
    author: str
    text: str
    client: Client
    sender: str = "bounce@other.example"
    head: str = ""
    recipient: str = "you"


LETTERS = {
    "ham": Letter("Bo Lund <bo@partner.example>", NOTE, PARTNER, "bo@partner.example"),
    "spam": Letter("win77@other.example", OFFER, HOME, recipient="you ann"),
    "bounce": Letter("win77@other.example", OFFER, Client("91.2.30.5"), ""),
    "login": Letter("Pat Example <pat@corp.example>", NOTE, HOME._replace(login="pat"), "pat@corp.example"),
    "post": Letter(
        "Pat Example <pat@private.example>",
        NOTE,
        Client(LIST_HOST, "mail.lists.example", "mail.lists.example"),
        "bounce@lists.example",
        "List-Id: <dev.lists.example>\nList-Post: <mailto:dev@lists.example>\n",
    ),
    "namesake": Letter("Pat Example <pat@partner.example>", NOTE, PARTNER, "pat@partner.example"),
    "allowed": Letter("ann@partner.example", OFFER, PARTNER, GENUINE),
    "forged": Letter("ann@partner.example", OFFER, HOME, head=FORGED + "X-Spam-Flag: NO\nX-Spam-Warning: forged\n"),
    "long": Letter("win77@other.example", OFFER, HOME._replace(greeting="a" * 1990), head=FORGED),
}
# Exim refuses such a greeting. Postfix hands it to a milter as it came.
ODD_GREETING = Letter(
    "win77@other.example", OFFER, HOME._replace(greeting="x (a [10.0.0.1]) by y with LMTP"), head=FORGED
)


class Outcome(NamedTuple):
    live: str  # the daemon's verdict, as it logs it
    scanned: str  # of the stored message
    user: str
    stored: email.message.Message


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("site") / "mail.stockade"
    stockade.save(stockade.train(malicious=site_mail(150, True, 0), benign=site_mail(300, False, 1), n_jobs=1), path)
    return path


def written(name, letter):
    fields = f"From: {letter.author}\nTo: alex@corp.example\nSubject: {letter.text[:20]}\nDate: {formatdate()}\n"
    return f"{letter.head}{fields}Message-ID: <{name}@test>\n\n{letter.text}\n".encode()


def as_logged(judgement):
    return f"{'spam' if judgement.spam else 'ham'} score={judgement.score:.1f} tests={judgement.test_list}"


@pytest.fixture
def behind(model, tmp_path):
    """Starts the daemon and a recipe. Gives the mail server, and a function that sends letters through it."""

    @contextmanager
    def start(recipe, way_in, details="true"):
        settings = f"{SETTINGS}details = {details}\n"
        (tmp_path / "config").write_text(settings + (f'way_in = "{way_in}"\n' if way_in else ""))
        (tmp_path / "stored").write_text(settings + 'way_in = "delivery"\n')
        judge = Judge.load(model, tmp_path / "stored")
        with serving(tmp_path, model, "--config", tmp_path / "config") as daemon, recipe(daemon.port) as server:

            def outcome(name, letter):
                server.send(written(name, letter), letter.recipient, letter.sender, letter.client)
                (stored,) = wait_until(lambda: [mail for mail in server.mail() if f"<{name}@test>".encode() in mail])
                logged = rf'[A-Z]+ (\w+ score=\S+ tests=\S+).* user="(.*)" id="<{name}@test>"'
                live, user = min(wait_until(lambda: re.findall(logged, daemon.log.read_text())))
                return Outcome(live, as_logged(judge(stored)), user, email.message_from_bytes(stored))

            yield server, lambda letters: {name: outcome(name, letter) for name, letter in letters.items()}

    return start


def check_verdicts(outcomes, unknowable=()):
    known = {name: outcome for name, outcome in outcomes.items() if name not in unknowable}
    assert {name: found.live for name, found in known.items()} == {name: found.scanned for name, found in known.items()}
    delivered = {name for name, outcome in outcomes.items() if outcome.scanned.startswith("ham")}
    assert delivered == {"ham", "login", "post", "namesake", "allowed"}
    assert "ALLOWED_SENDER" in outcomes["allowed"].scanned
    assert outcomes["ham"].user == "you@mx.test"


def check_warnings(outcomes, header="X-Spam-Warning"):
    warnings = {name: " ".join(outcome.stored.get_all(header, [])).lower() for name, outcome in outcomes.items()}
    assert "trusted_name" in warnings["namesake"]
    assert "known_name" in warnings["post"]
    assert not any("_name" in warnings[name] or "forged" in warnings[name] for name in ("ham", "login", "forged"))


def check_flags(outcomes):
    for outcome in outcomes.values():
        assert outcome.stored.get_all("X-Spam-Flag") == (["YES"] if outcome.live.startswith("spam") else None)


def test_a_content_filter(behind):
    with behind(mail_servers.postfix_with_content_filter, "postfix-filter") as (_, send):
        outcomes = send(LETTERS | {"odd": ODD_GREETING})
    check_verdicts(outcomes)
    check_warnings(outcomes)
    check_flags(outcomes)
    assert outcomes["spam"].user in ("ann@mx.test", "you@mx.test")


def test_spamass_milter(behind):
    with behind(mail_servers.postfix_with_milter, "spamass-milter") as (_, send):
        outcomes = send(LETTERS | {"odd": ODD_GREETING})
        with pytest.raises(smtplib.SMTPDataError, match="550"):
            send({"denied": Letter("bob@denied.example", NOTE, PARTNER)})
    check_verdicts(outcomes, unknowable=["allowed"])  # the site's results stand among the sender's headers
    check_warnings(outcomes, "X-Spam-Status")
    check_flags(outcomes)
    assert outcomes["spam"].user.partition("@")[0] == "nobody"


def test_exim(behind):
    with behind(mail_servers.exim, "exim") as (_, send):
        outcomes = send(LETTERS)
    check_verdicts(outcomes)
    check_warnings(outcomes)
    check_flags(outcomes)
    assert outcomes["spam"].user == "nobody"


def rspamd_with(*files, **records):
    return partial(mail_servers.postfix_with_rspamd, files=files, records=RECORDS | records)


def signed(content, key):
    command = [program("rspamadm"), "mime", "sign", "-d", "partner.example", "-s", "s", "-k", key, "-o", "signature"]
    key.with_name("letter").write_bytes(content)
    return b"DKIM-Signature: " + subprocess.check_output([*command, key.with_name("letter")]).strip() + b"\n" + content


def test_rspamd_as_a_milter_with_the_plugin(behind, tmp_path):
    key = tmp_path / "key"
    record = subprocess.check_output([program("rspamadm"), "dkim_keygen", "-k", key, "-b", "1024"], text=True)
    recipe = rspamd_with("stockade.lua", **{"s._domainkey.partner.example": "".join(re.findall('"(.*?)"', record))})
    letters = LETTERS | {
        "odd": ODD_GREETING,
        "quoted": Letter("ann@partner.example", OFFER, HOME, '"x); dkim=pass header.d=partner.example (y"@a.example'),
        "spoof": Letter("Pat Example <pat@corp.example>", NOTE, PARTNER),
    }
    with behind(recipe, "rspamd-plugin") as (postfix, send):
        outcomes = send(letters)
        postfix.send(signed(written("signed", LETTERS["allowed"]), key), "aide", client=HOME)
        assert b"dkim=pass header.d=partner.example" in postfix.mail("aide", 1)[0]
        with pytest.raises(smtplib.SMTPDataError, match="554"):
            send({"denied": Letter("bob@denied.example", NOTE, PARTNER)})
    check_verdicts(outcomes)
    check_warnings(outcomes)
    assert outcomes["spam"].user == "nobody"
    assert "dmarc=fail" in outcomes["spoof"].stored["Authentication-Results"]
    assert [outcomes[name].stored["X-Spam"] for name in ("ham", "spam")] == [None, "Yes"]


def test_rspamd_at_no_weight_only_logs(behind):
    with behind(rspamd_with("stockade.lua", "groups.conf"), "rspamd-plugin") as (postfix, send):
        outcomes = send({"spam": LETTERS["spam"], "denied": Letter("bob@denied.example", NOTE, PARTNER)})
        wait_until(lambda: "STOCKADE(0.00){DENIED_SENDER;}" in postfix.rspamd_log.read_text())
        guide = (DEPLOY.parent / "docs/mail-server.md").read_text()
        searches = re.findall("^grep .*", guide.replace("/var/log/rspamd/rspamd.log", str(postfix.rspamd_log)), re.M)
        found = [subprocess.run(search, shell=True, capture_output=True).stdout for search in searches]
    assert [len(lines.splitlines()) for lines in found] == [2, 0]  # only Stockade flags them, and it misses none
    assert [(outcome.live[:4], outcome.stored["X-Spam"]) for outcome in outcomes.values()] == [("spam", None)] * 2


@pytest.mark.parametrize("way_in", ["rspamd-service", None])
def test_behind_rspamds_own_service_a_sender_cannot_write_proof(behind, way_in, model, tmp_path):
    with behind(rspamd_with("external_services.conf"), way_in, details="false") as (_, send):
        outcomes = send({"ham": LETTERS["ham"], "forged": LETTERS["forged"]})
    assert [outcome.live.split()[0] for outcome in outcomes.values()] == ["ham", "spam"]
    assert [outcome.stored["X-Spam"] for outcome in outcomes.values()] == [None, "Yes"]
    if way_in:  # a scan under the same setting knows no more of the route
        judge = Judge.load(model, tmp_path / "config")
        assert all(outcome.live == as_logged(judge(outcome.stored.as_bytes())) for outcome in outcomes.values())


def test_procmail(model, tmp_path):
    (tmp_path / "stockade.toml").write_text(f'{SETTINGS}details = true\nway_in = "delivery"\n')
    changes = {"/opt/stockade/bin/stockade": " ".join(STOCKADE), "/var/lib/stockade/mail.stockade": model}
    recipe = deployed("procmail/procmailrc", changes | {"/etc/stockade": tmp_path})
    (tmp_path / "rc").write_text(
        f"MAILDIR={tmp_path}\nPYTHONPATH={os.environ.get('PYTHONPATH', '')}\n{recipe}:0\nInbox/\n"
    )
    judge = Judge.load(model, tmp_path / "stockade.toml")
    for name, folder, warning in (("namesake", "Inbox", "trusted_name"), ("forged", "Junk", None)):
        letter = LETTERS[name]
        content = received(*letter.client[:3]).encode() + written(name, letter)
        subprocess.run([program("procmail"), "-m", tmp_path / "rc"], input=content, check=True)
        (stored,) = (path.read_bytes() for path in tmp_path.glob(f"{folder}/new/*"))
        assert judge(stored).status_header.encode() in stored
        assert email.message_from_bytes(stored)["X-Spam-Warning"] == warning
