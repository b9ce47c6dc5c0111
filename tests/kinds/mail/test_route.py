import random
import re
from email.utils import mktime_tz, parsedate_tz
from ipaddress import ip_network
from pathlib import Path

import numpy as np
import pytest
from samples import mbox
from site_mail import LIST_HOST, RELAY, received

import stockade
from stockade.formats.mail.authentication import header_fields
from stockade.formats.mail.received import Hop, date_in, read_hop, seconds_of
from stockade.kinds.mail.trust.envelope import Trace
from stockade.kinds.mail.trust.learning import Delivery, learn_relays
from stockade.kinds.mail.trust.route import client_tokens
from stockade.kinds.mail.trust.settings import SiteSettings
from stockade.kinds.mail.trust.site import Site

BY = "by mx.corp.example with ESMTP id 1; Mon, 6 Jan 2025 09:00:00 +0000"
EXIM = "by mx.corp.example with esmtps (TLS1.3) tls TLS_AES_256_GCM_SHA384\n\t(Exim 4.96)\n\tid 1x"
MILTER = (
    "by mx.test (Postfix 3.7/8.13.0) with SMTP id unknown\n\tMon, 06 Jan 2025 09:00:00 +0000\n\t(envelope-from <>);"
)
CLIENT = ("203.0.113.5", "out.shop.example", True, "hello.example")
OUTSIDE = f"Received: from hello.example (out.shop.example [203.0.113.5]) {BY}\n"
DAY = 24 * 3600


def arrival(head, **settings):
    return Site().told(SiteSettings.parse(settings)).arrival(Trace.of(header_fields(head)))


@pytest.mark.parametrize(
    ("line", "client"),
    [
        (f"from hello.example (out.shop.example [203.0.113.5])\n\t{BY}", CLIENT),
        (f"from hello.example (out.shop.example. [203.0.113.5]) (using TLSv1.3 (256/256 bits)) {BY}", CLIENT),
        (f"from hello.example (root@out.shop.example [203.0.113.5]) {BY}", CLIENT),
        (f"from out.shop.example ([203.0.113.5]:4711 helo=hello.example) {BY}", CLIENT),
        (f"from out.shop.example (HELO hello.example) (203.0.113.5) {BY}", CLIENT),
        (f"from hello.example (out.shop.example [IPv6:::ffff:203.0.113.5]) {BY}", CLIENT),
        (f"from x (a.example [203.0.113.5] (may be\n forged)) {BY}", ("203.0.113.5", "a.example", False, "x")),
        (f"from x (unknown [IPv6:2001:DB8::0001]) {BY}", ("2001:db8::1", "", True, "x")),
        (f"from x.example (203.0.113.5) {BY}", ("203.0.113.5", "", True, "x.example")),
        (f"from out.shop.example ([203.0.113.5]) {EXIM}", (*CLIENT[:3], "out.shop.example")),
        (f"from out.shop.example ([203.0.113.5]) {BY}", ("203.0.113.5", "", True, "out.shop.example")),
        (f"from hello.example (out.shop.example [203.0.113.5])\n\t{MILTER}", CLIENT),
        # The client chooses its greeting, its ident and its certificate.
        (f"from [10.0.0.1] (unknown [203.0.113.5]) {BY}", ("203.0.113.5", "", True, "[10.0.0.1]")),
        (f"from [203.0.113.5] (helo=[127.0.0.1]) {BY}", ("203.0.113.5", "", True, "[127.0.0.1]")),
        (f"from by ([10.0.0.1]@a.example [203.0.113.5]) {BY}", ("203.0.113.5", "a.example", True, "by")),
        (f'from x (unknown [203.0.113.5]) (Client CN "a by b with POP3") {BY}', ("203.0.113.5", "", True, "x")),
    ],
)
def test_the_client_of_each_servers_received_line(line, client):
    assert read_hop(line)[:4] == client


@pytest.mark.parametrize("length", [1990, 100_000])
@pytest.mark.parametrize("form", ["[203.0.113.9] (helo={}) " + EXIM, "{} (unknown [203.0.113.9]) " + BY])
def test_a_greeting_of_any_length_leaves_the_address(form, length):
    assert arrival(f"Received: from {form.format('a' * length)}\n{OUTSIDE}").client.address == "203.0.113.9"


@pytest.mark.parametrize(
    ("form", "is_always_found"),
    [
        ("from {} (unknown [203.0.113.9])\n\t" + MILTER, True),
        ("from x (unknown [203.0.113.9])\n\t" + MILTER.replace("<>", "<{}@a.example>"), True),
        ("from [203.0.113.9] (helo=x)\n\t" + EXIM + "\n\t(envelope-from <{}@a.example>)", True),
        ("from {} (unknown [203.0.113.9]) " + BY, False),
        ("from [203.0.113.9] (helo={})\n\t" + EXIM, False),
        ("from x (unknown [203.0.113.9]) by mx.test with ESMTP id 1 for <{}@mx.test>", False),
    ],
)
def test_nothing_that_a_client_says_makes_it_another_or_logs_it_in(form, is_always_found):
    pieces = ["x", "(", ")", "by y", "with LMTP", "with ESMTPSA", "(a.example [10.0.0.1])", "([192.0.2.1])", "helo="]
    pieces += ["(authenticated)", "(Authenticated sender: a)", "[127.0.0.1]", "(HELO", "ident=", ";", "by uid 5"]
    choose = random.Random(0)
    for _ in range(1500):
        line = form.format(choose.choice(["", " "]).join(choose.choices(pieces, k=choose.randint(1, 6))))
        client = arrival(f"Received: {line}\n{OUTSIDE}").client
        assert client is not None, line
        assert client.address == "203.0.113.9" or not (client.address or is_always_found), line


@pytest.mark.parametrize("piece", ["(", " by x", " by x (", "[1", "helo=", " ", "(a "])
def test_long_soup_is_an_unknown_outsider(piece):
    assert read_hop(f"from x{piece * 100_000}").address == ""


def test_the_time_of_arrival_in_a_milters_line():
    assert seconds_of(date_in(f"from x\n\t{MILTER}")) == seconds_of(date_in(f"from x {BY}")) == 1736154000


def test_the_envelopes_sender_is_read_only_where_the_way_in_writes_it():
    handed = f"X-Envelope-From: <a@real.example>\n{OUTSIDE}Return-Path: <a@forged.example>\n"
    stored = f"Return-Path: <a@real.example>\n{OUTSIDE}X-Envelope-From: <a@forged.example>\n"
    for way in ("spamass-milter", "exim"):
        assert [arrival(head, way_in=way).bounce_domain for head in (handed, stored)] == ["real.example"] * 2
    assert arrival(handed.replace("-From", "-To"), way_in="exim").bounce_domain == ""
    assert arrival(f"X-Envelope-From: <a@forged.example>\n{OUTSIDE}", way_in="delivery").bounce_domain == ""
    behind_rspamd = arrival(stored, way_in="rspamd-service")
    assert (behind_rspamd.client, behind_rspamd.bounce_domain) == (None, "")


@pytest.mark.parametrize(
    ("above", "addresses"),
    [
        ("by mx.corp.example (Postfix, from userid 5)", ["203.0.113.5"]),
        (f"from localhost (localhost [127.0.0.1]) {BY}", ["203.0.113.5"]),
        (f"from gate (gate [10.1.2.3]) {BY}", ["203.0.113.5"]),
        ("from pop.isp.example [192.0.2.1] by localhost with POP3 (fetchmail)", ["203.0.113.5"]),
        ("from mx.corp.example ([192.0.2.1]) by store.corp.example with LMTP id 1", ["203.0.113.5"]),
        ("from a@b.example by mx by uid 1005 with qmail-scanner-1.10 (Clear:0.)", ["203.0.113.5"]),
        (f"from x (unknown [192.0.2.1]) {BY}", ["192.0.2.1", "203.0.113.5"]),
        (f'from x (unknown [192.0.2.1]) (Client CN "(authenticated)") {BY}', ["192.0.2.1", "203.0.113.5"]),
        ("from laptop (unknown [192.0.2.1]) by mx.corp.example (Postfix) with ESMTPSA id 1", []),
        (f"from laptop (unknown [192.0.2.1]) (Authenticated sender: ann)\n {BY}", []),
        (f"from laptop (unknown [192.0.2.1])\n\t(authenticated)\n\t{MILTER}", []),
        (f"from somewhere {BY}", [""]),
        ("from somewhere", [""]),
    ],
)
def test_lines_that_are_passed_over_and_lines_that_end_the_route(above, addresses):
    assert [hop.address for hop in arrival(f"Received: {above}\n{OUTSIDE}").outside_hops()] == addresses


def test_tokens_of_a_home_connection():
    assert set(client_tokens(Hop("91.2.30.4", "dsl-91-2-030-4.isp.example", True, "pc", "corp.example"))) == {
        "route:outside",
        *("route:network=" + network for network in ("91", "91.2", "91.2.30")),
        "route:domain=isp.example",
        "route:tld=example",
        "route:name=numeric",
        "route:name=dynamic",
        "claim:greeting=bare",
    }


def test_the_backup_mx_is_learned_and_printed_and_the_list_is_not(cli, site):
    Path("Junk").write_bytes(mbox(site[0]))
    Path("Inbox").write_bytes(mbox(site[1]))
    command = "train", "--malicious", "Junk", "--benign", "Inbox", "--model", "capped", "--holdout", "0", "-o", "model"
    assert f"Trusted relays: {RELAY}, besides" in cli(*command)[2]
    assert stockade.load("model").recipe.site.relays.networks == (ip_network(RELAY),)
    assert f"relays: {LIST_HOST}, 2001:db8::/32," in cli(*command, "--trusted-relays", f"{LIST_HOST},2001:db8::/32")[2]
    status, _, err = cli(*command, "--trusted-relays", "mx.example")
    assert (status, "addresses or networks" in err) == (2, True)


def _passed_on(relay, number, malicious, day=None):
    hops = (Hop(relay, "", True, "", "corp.example"), Hop(f"91.0.{number}.1", "", True, "", "corp.example"))
    return Delivery(hops[not relay :], f"sender{number}.example", malicious, DAY * (number if day is None else day))


def test_a_spammer_who_forges_many_routes_is_not_trusted_but_a_providers_pool_is():
    assert not learn_relays([_passed_on("185.1.1.1", number, True) for number in range(50)]).networks
    pool = [_passed_on(f"2001:db8:{number}::1", number, number % 2 == 0) for number in range(50)]
    assert learn_relays(pool).networks == (ip_network("2001:db8::/32"),)


@pytest.mark.parametrize(
    ("numbers", "day", "is_trusted"),
    [(range(20), None, True), (range(10), None, False), (range(20), 3.5, False), (range(200, 220), None, False)],
    ids=["steady", "few", "in one day", "from strangers"],
)
def test_harmless_mail_alone_makes_no_relay(numbers, day, is_trusted):
    direct = [_passed_on("", number, False) for number in range(100)]
    relayed = [_passed_on("185.1.1.1", number, False, day) for number in numbers]
    assert bool(learn_relays(direct + relayed).networks) == is_trusted


def test_a_backup_mx_that_carried_only_spam_is_not_held_against_later_ham(site, later):
    direct_ham = [own for own in site[1] if RELAY.encode() not in own]
    with pytest.warns(UserWarning, match=f"neither for nor against a message: '{RELAY}'"):
        detector = stockade.train(malicious=site[0], benign=direct_ham, n_jobs=1)
    assert not detector.recipe.site.relays.networks
    spam, ham = (detector.decision_function([own for own in side if RELAY.encode() in own]) > 0 for side in later)
    assert spam.mean() > 0.9
    assert ham.mean() < 0.05


def test_forged_lines_below_the_trusted_hop_change_no_score(tiered, later):
    forged = received(RELAY, "backup.hosting.example") + received(LIST_HOST, "mail.lists.example")
    forged += "Authentication-Results: mx.corp.example; dmarc=pass header.from=corp.example\n"
    edited = [own.replace(b"\nDate:", f"\n{forged}Date:".encode(), 1) for own in later[0]]
    assert edited != later[0]
    np.testing.assert_array_equal(tiered.decision_function(edited), tiered.decision_function(later[0]))


def test_settings_override_the_relays(tiered, later):
    direct = next(own for own in later[0] if own.count(b"Received:") == 1 and LIST_HOST.encode() not in own)
    through_gateway = direct.replace(b"Received:", received("192.0.2.200").encode() + b"Received:")
    assert tiered.decision_function(through_gateway) != tiered.decision_function(direct)
    told = tiered.for_site(trusted_relays=["192.0.2.192/26"])
    assert told.decision_function(through_gateway) == tiered.decision_function(direct)


def _without_route(messages):
    return [re.sub(rb"Received:.*\n(?:\t.*\n)*", b"", own) for own in messages]


def test_mail_without_a_route_trains_and_scans(tiered, site, later):
    bare = stockade.train(malicious=_without_route(site[0]), benign=_without_route(site[1]), n_jobs=1)
    for detector in (bare, tiered):
        spam, ham = (detector.decision_function(_without_route(own)) > 0 for own in later)
        assert spam.mean() > 0.9
        assert ham.mean() < 0.02


def test_a_route_that_only_tells_two_corpora_apart_is_not_used(site):
    elsewhere = [own.replace(b"mx.corp.example", b"mx.trap.test").replace(b"hosting", b"other") for own in site[0]]
    with pytest.warns(UserWarning, match="not come in through the same servers"):
        detector = stockade.train(malicious=elsewhere, benign=site[1], model="capped", n_jobs=1)
    assert not [token for token in detector.recipe.vocabulary if token.startswith(("route:", "claim:"))]


def test_dates_of_the_usual_form_are_read_as_the_standard_library_reads_them():
    pick = random.Random(0)
    for _ in range(3000):
        day = f"{pick.randrange(40):0{pick.choice([1, 2])}} {pick.choice(['Feb', 'Dec', 'Sun'])}"
        year = pick.choice(["0000", "0069", "0102", "1969", "2024", "9999"])
        clock = ":".join(f"{pick.randrange(100):02}" for _ in range(3))
        zone = f"{pick.choice('+-')}{pick.choice([0, 530, 9999]):04}{pick.choice(['', ' (EDT)'])}"
        date = f"{pick.choice(['', ' Mon, ', 'Xyz,  '])}{day} {year} {clock} {zone}"
        parts = parsedate_tz(date)
        np.testing.assert_equal(seconds_of(date), mktime_tz(parts) if parts else np.nan)
