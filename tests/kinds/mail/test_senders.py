"""Signs that depend on who sent a message: which flag, which only warn, and what a site learns to excuse."""

import email
import email.policy
from email.utils import formatdate
from pathlib import Path

import numpy as np
import pytest
from samples import message
from site_mail import RELAY, START, cloned, received

import stockade
from stockade.core.errors import StockadeError
from stockade.kinds.mail.delivery import SiteSettings, standing, trust_gained
from stockade.kinds.mail.features.tokens import mail_tokens
from stockade.kinds.mail.trust.learning import learn_senders
from stockade.kinds.mail.trust.site import Site

NOTE = "thanks for the draft, please review the agenda and the budget for our meeting today\n"
PROGRAM = ("order.exe", b"MZ" + bytes(100) + b"PE\0\0")
SCRIPT = ("cleanup.ps1", b"echo hi")
MACROS = ("prices.xlsm", b"x")
PAT = "Pat Example <pat@corp.example>"
NORA = "Nora Quist <nora@northwind.example>"
STRANGER = "Rob Hale <rob@halegroup.example>"
PRIVATE = "Pat Example <pat.home@webmail.example>"
PROTECTED = {"Pat Example": ["pat@corp.example", "*@board.example"]}


def sent(sender, file=None, dmarc="pass", day=0, client=("45.3.3.4", "smtp.host.example"), **fields):
    """A harmless note as the site's server stores it."""
    when = START + day * 24 * 3600
    domain = sender.rpartition("@")[2].strip(">")
    head = (
        f"Authentication-Results: mx.corp.example; dmarc={dmarc} header.from={domain}\n{received(*client, when=when)}"
    )
    fields = {"From": sender, "To": "alex@corp.example", "Date": formatdate(when), "Subject": "review"} | fields
    head += "".join(f"{name.replace('_', '-')}: {value}\n" for name, value in fields.items())
    body = f"Content-Type: text/plain\n\n{NOTE}".encode()
    if file:
        mail = email.message_from_bytes(body, policy=email.policy.default)
        mail.add_attachment(file[1], "application", "octet-stream", filename=file[0])
        body = mail.as_bytes()
    return head.encode() + body


def form(action):
    return "secure.html", f'<form action="{action}"><input type="password"></form>'.encode()


def regularly(sender, **options):
    return [sent(sender, day=day, **options) for day in (0, 10, 20, 30)]


def learned(*more):
    messages = [*regularly(PAT), *regularly(NORA), *regularly("Ledgerly <receipts@ledgerly.example>"), *more]
    envelopes = [mail_tokens(content).envelope.compact() for content in messages]
    return learn_senders(Site(), envelopes, np.arange(len(envelopes)) % 5)


def signs(site, content):
    return site.signs(mail_tokens(content).envelope)


@pytest.fixture(scope="module")
def office():
    return learned().site


@pytest.mark.parametrize(
    ("sender", "expected"),
    [
        ("Ledgerly <news@mail.ledgerly.example>", []),
        ("Pat Example <pat.example@corp.example>", []),
        ("Support <help@other.example>", []),
        ("Pat <pat@freemail.example>", []),
        ('"Pat Example (CEO)" <boss@freemail.example>', ["trusted_name"]),
        ('"Example, P\u0430t" <boss@freemail.example>', ["trusted_name"]),
        ("Pat Example Managing Partner <boss@freemail.example>", ["titled_name"]),
        ("Pat Example Managing Partner <pat@corp.example>", []),
        ("The Ledgerly Team <a@other.example>", ["trusted_name"]),
        ("Nora Quist <nora@home.example>", ["known_name"]),
        ('"service@ledgerly.example" <a@other.example>', ["known_name"]),
        ("a@1edger1y.example", ["lookalike_domain"]),
        ("a@xn--ldgerly-7gg.example", ["lookalike_domain"]),
        ("a@ledgrely.example", ["near_domain"]),
        ("a@north-wind.example", ["near_domain"]),
        ("Nora Quist <nora@northwinds.example>", ["known_name", "near_domain", "impersonation"]),
        ("Ledgerly <a@ledgerly.test>", ["trusted_name", "similar_domain"]),
        ("Ledgerly Support <a@ledgerly-billing.example>", ["trusted_name", "similar_domain", "impersonation"]),
        ("a@ledgerly.example.other.test", ["similar_domain"]),
        ("Ledgerly Rewards <a@ledgerly-pay.example>", ["known_name", "similar_domain"]),
    ],
)
def test_senders_that_pretend_to_be_known(sender, expected, office):
    assert signs(office, sent(sender)) == expected


@pytest.mark.parametrize(
    ("sender", "file", "dmarc", "expected"),
    [
        (NORA, MACROS, "pass", ["known_macros"]),
        ("New Colleague <new@corp.example>", SCRIPT, "pass", ["known_script"]),
        (NORA, PROGRAM, "pass", ["executable"]),
        (NORA, MACROS, "none", ["macros"]),
        ("eve@northwind.example", MACROS, "pass", ["macros"]),
        (STRANGER, SCRIPT, "pass", ["script"]),
        (STRANGER, form("https://www.halegroup.example/open"), "pass", ["own_form"]),
        (STRANGER, form("https://www.halegroup.example/open"), "none", ["login_form"]),
        (STRANGER, form("https://halegroup.example.other.test/"), "pass", ["login_form"]),
        (STRANGER, form(""), "pass", ["login_form"]),
        (STRANGER, None, "fail", ["dmarc_failed"]),
        (NORA, None, "fail", ["dmarc_failed", "forged_sender"]),
        (PAT, None, "fail", ["dmarc_failed", "forged_sender", "own_domain_forged"]),
    ],
)
def test_authentication_decides_between_a_flag_and_a_warning(sender, file, dmarc, expected, office):
    assert signs(office, sent(sender, file, dmarc)) == expected


def test_a_forged_pass_softens_nothing_but_a_login_does(office):
    unproven = sent(PAT, SCRIPT).partition(b"\n")[2]
    forged = unproven.replace(b"\nFrom:", b"\n" + sent(PAT).partition(b"\n")[0] + b"\nFrom:")
    assert signs(office, forged) == ["script"]
    assert signs(office, unproven.replace(b"ESMTPS", b"ESMTPSA")) == ["known_script"]
    assert signs(office.told(SiteSettings.parse({"way_in": "rspamd-service"})), sent(PAT, SCRIPT)) == ["script"]


def test_a_known_list_may_break_a_colleagues_signature():
    post = {"List_Post": "<mailto:dev@lists.example>", "Return_Path": "<bounce@lists.example>"}
    host = ("192.0.2.40", "mail.lists.example")
    site = learned(*regularly("Cy Do <cy@x.example>", client=host, **post)).site
    assert "own_domain_forged" not in signs(site, sent(PAT, dmarc="fail", client=host, **post))
    assert "own_domain_forged" in signs(site, sent(PAT, dmarc="fail", **post))
    assert signs(site, sent(PRIVATE, client=host, **post)) == ["known_name"]


def test_an_exception_is_for_one_sign_of_one_authenticated_sender():
    unproven = sent("al@other.example", SCRIPT, "none")
    site, held_out, _ = learned(sent(STRANGER, SCRIPT), unproven, *regularly(PRIVATE))
    assert signs(site, sent(STRANGER, SCRIPT)) == ["excepted"]
    assert signs(site, sent(STRANGER, PROGRAM)) == ["executable"]
    for other in (
        sent(STRANGER, SCRIPT, "none"),
        sent("eve@halegroup.example", SCRIPT),
        sent("al@other.example", SCRIPT),
    ):
        assert signs(site, other) == ["script"]
    assert signs(site, sent(PRIVATE)) == []
    assert signs(site, sent("Pat Example <office7@webmail.example>")) == ["trusted_name"]
    assert held_out.max() < 1


def test_a_sign_that_flags_much_benign_mail_is_named_and_not_weakened():
    site, _, (note,) = learned(*(sent(f"user@firm{number}.example", MACROS, "none") for number in range(6)))
    assert "macros" in note
    assert "6 of the benign" in note
    assert site.flags_alone("macros")


def test_a_burst_of_harmless_mail_earns_no_trust():
    burst = ["Bookwharf <a@bookwarf.example>", "a@ledgrely.example", "Pat Example <boss@webmail.example>"]
    burst += [f"{name} <boss@webmail.example>" for name in ("Al Bo", "Cy Do", "Ed Fu")]
    site = learned(*regularly(NORA) * 100, *(sent(sender, day=5) for sender in burst * 3)).site
    assert signs(site, sent("Bookwharf <a@bookwharf.example>")) == []
    assert "impersonation" in signs(site, sent("Ledgerly <a@ledgrely.example>"))
    assert signs(site, sent("Pat Example <boss@webmail.example>", MACROS)) == ["trusted_name", "macros"]


def test_a_providers_other_users_are_no_colleagues():
    site = learned(*regularly("Al Bo <al@gmail.com>", To="alex@gmail.com")).site
    assert site.senders.own == {"corp.example"}
    assert signs(site, sent("Al Bo <al@gmail.com>", MACROS)) == ["known_macros"]
    assert signs(site, sent("Al Bo <al7@gmail.com>", MACROS)) == ["known_name", "macros"]


def test_a_service_may_write_under_its_users_names():
    names = {0: "Al Bo", 10: "Cy Do", 20: "Ed Fu"}
    site = learned(*(sent(f"{name} <notify@tracker.example>", day=day) for day, name in names.items())).site
    assert signs(site, sent("Pat Example <notify@tracker.example>")) == []
    assert signs(site, sent("Pat Example <notify@other.example>")) == ["trusted_name"]


@pytest.mark.parametrize(
    ("sender", "is_misused"),
    [
        (PAT, False),
        ("Pat Example <chair@board.example>", False),
        ("Pat Sample <a@webmail.example>", False),
        ('"Pat Jones (Example Ltd)" <a@webmail.example>', False),
        ("Pat Examples <a@webmail.example>", False),
        ("Pat Example <other@corp.example>", True),
        ("Pat Example Managing Partner <a@webmail.example>", True),
        ('"Dr. EXAMPLE, P\u0430t Q." <a@webmail.example>', True),
        ("Pat Marie Example <a@webmail.example>", True),
        ("PatExample <a@webmail.example>", True),
        ("P a t  E x a m p l e <a@webmail.example>", True),
        ('"Office (Pat Examp1e)" <a@webmail.example>', True),
        ("=?utf-8?q?Pat_Ex=E2=80=8Bample?= <a@webmail.example>", True),
        ("a@webmail.example (Pat Example)", True),
        ("pat.example@webmail.example", True),
        ("Pat Example <a@webmail.example> (<pat@corp.example>)", True),
        ("Pat Example <pat@corp.example>, a@webmail.example", True),
        ('"' + " " * 300 + 'Pat Example" <a@webmail.example>', True),
    ],
)
def test_protected_names(sender, is_misused, office):
    site = office.told(SiteSettings.parse({"protected_names": PROTECTED}))
    assert ("protected_name" in signs(site, message(From=sender))) == is_misused


@pytest.fixture(scope="module")
def note(later):
    """A stranger's wanted message, with a place for its sender."""
    content = next(content for content in later[1] if b"<me@" in content and b"List-Id" not in content)
    sender = email.message_from_bytes(content)["From"].encode()
    return lambda other: content.replace(sender, other.encode())


def test_a_warning_adds_to_the_score_and_the_admin_sets_its_weight(tiered, note):
    content = note("Pat Example <me@webmail.example>")
    weights = ({"trusted_name": 0}, {}, {"trusted_name": 1.1})
    detectors = [tiered.for_site(sign_weights=given) for given in weights]
    scores = [detector.decision_function(content)[0] for detector in detectors]
    assert scores[0] <= scores[1] < 0 < scores[2]
    rows = tiered.recipe.encode_samples([mail_tokens(content)])
    guards = [detector.scorer["guard"].scorer.scores(rows)[0] for detector in detectors]
    assert np.diff(guards) == pytest.approx([0.4, 0.7], abs=1e-5)
    warned = [standing(detector, SiteSettings(), content, [mail_tokens(content)]).warnings for detector in detectors]
    assert warned == [(), ("trusted_name",), ("trusted_name",)]


def test_a_protected_name_flags_and_is_saved(tiered, note, tmp_path):
    stockade.save(tiered.for_site(protected_names=PROTECTED), tmp_path / "model")
    messages = [note("Pat Example CFO <me@webmail.example>"), note("Pat Example <me@board.example>")]
    assert stockade.load(tmp_path / "model").predict(messages).tolist() == ["malicious", "benign"]


def test_standing_tells_a_server_what_it_may_overrule(tiered):
    def of(content, **settings):
        return standing(tiered.for_site(**settings), SiteSettings(), content, [mail_tokens(content)])

    named = {"way_in": "delivery", "authserv_id": "mx.corp.example"}
    assert [of(sent(PAT), **settings).address for settings in (named, {})] == ["pat@corp.example", None]
    assert [of(content, **named).is_known for content in (sent(PAT), sent(PAT, dmarc="none"), sent(STRANGER))] == [
        *(True, False, False)
    ]
    assert [of(sent(PAT, file)).attachment_flags for file in (PROGRAM, SCRIPT, None)] == [True, False, False]
    assert not of(sent(PAT, PROGRAM), sign_weights={"executable": 0.5}).attachment_flags


def test_new_trust_is_named(tiered):
    assert trust_gained(tiered, tiered) == []
    grown = tiered.for_site([RELAY, "192.0.2.7"], own_domains=["corp.test"])
    assert trust_gained(tiered, grown) == ["New trusted relay: 192.0.2.7", "New own domain: 'corp.test'"]


def test_cloned_receipts_are_flagged_or_warned_of_and_the_originals_pass(tiered, later):
    receipts = [content for content in later[1] if b"service@ledgerly" in content or b"service@bookwharf" in content]
    assert len(receipts) > 20
    assert (tiered.decision_function(receipts) <= 0).all()
    assert not any(signs(tiered.recipe.site, receipt) for receipt in receipts)
    assert all(signs(tiered.recipe.site, clone) for receipt in receipts[:5] for clone in cloned(receipt))


def test_only_the_sites_own_dmarc_failure_counts(tiered):
    above = sent(PAT, dmarc="fail")
    failure, _, rest = above.partition(b"\n")
    below = rest.replace(b"\nFrom:", b"\n" + failure + b"\nFrom:")
    forged_pass = above.replace(b"\nFrom:", b"\n" + failure.replace(b"fail", b"pass") + b"\nFrom:")
    by_relay = received(RELAY).encode() + above
    assert tiered.predict([above, forged_pass, by_relay]).tolist() == ["malicious"] * 3
    assert signs(tiered.recipe.site, below) == signs(tiered.for_site(authserv_id="mx.test").recipe.site, above) == []


def test_a_model_of_format_2_keeps_its_signs():
    old = stockade.load(Path(__file__).parents[2] / "modelfile/saved/2/mail-tiered.stockade")
    assert signs(old.recipe.site, sent(STRANGER, SCRIPT)) == ["executable"]
    assert signs(old.recipe.site, sent(STRANGER, form("https://halegroup.example/"))) == ["login_form"]
    for settings in ({"protected_names": PROTECTED}, {"sign_weights": {"script": 0}}):
        with pytest.raises(StockadeError, match="train it again"):
            old.for_site(**settings)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"way_in": "rspamd"}, "rspamd-plugin"),
        ({"way_in": ["exim"]}, "must be one of"),
        ({"protected_names": ["Pat Example"]}, "must be a table"),
        ({"protected_names": {"Pat": ["Pat <a@b.c>"]}}, "one bare address"),
        ({"protected_names": {"?": []}}, "no letters"),
        ({"sign_weights": {"macro": 1}}, "not a sign"),
        ({"sign_weights": {"macros": -1}}, "from 0 to 10"),
        ({"own_domains": ["a.example, b.example"]}, "not a domain"),
    ],
)
def test_bad_settings(settings, cause):
    with pytest.raises(StockadeError, match=cause):
        SiteSettings.parse(settings)


@pytest.mark.parametrize(
    ("sender", "is_misused"),
    [("Pat O'Neil <pat+news@corp.example>", False), ("Pat ONeil <pat@far.example>", True)],
)
def test_a_protected_name_allows_a_tag_and_covers_a_dropped_apostrophe(sender, is_misused, tiered):
    detector = tiered.for_site(protected_names={"Pat O'Neil": ["pat@corp.example"]})
    envelope = mail_tokens(message(From=sender)).envelope
    assert ("sign:protected_name" in detector.recipe.site.sign_tokens(envelope)) == is_misused
