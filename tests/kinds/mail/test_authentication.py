import random
from email import policy

import pytest

from stockade.formats.mail.authentication import addresses, header_fields, parse_results, sole_author
from stockade.kinds.mail.delivery import AddressList, SiteSettings, Standing
from stockade.kinds.mail.trust.envelope import Trace
from stockade.kinds.mail.trust.settings import WAYS_IN
from stockade.kinds.mail.trust.site import Site

OUTSIDE = "Received: from out.example.org (out.example.org [192.0.2.1])\n\tby mx.test (Postfix) with ESMTP\n"
DKIM = "Authentication-Results: mx.test; dkim=pass header.d=example.org\n"
FAILED = "Authentication-Results: mx.test; dmarc=fail header.from=example.org\n"
SPF = "Received-SPF: Pass (mailfrom) identity=mailfrom; helo=x; envelope-from=a=b@example.org; receiver=<UNKNOWN>\n"


def site_with(**settings):
    given = {"way_in": "delivery", "authserv_id": "mx.test"} | settings
    return Site().told(SiteSettings.parse({name: value for name, value in given.items() if value is not None}))


def arrival(head, **settings):
    return site_with(**settings).arrival(Trace.of(header_fields(head)))


def proven(head, **settings):
    return arrival(head, **settings).proven_domains()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("News <A@Example.NET.>", "a@example.net"),
        ('"a"@example.net', "a@example.net"),
        ('"a\\.b" (c (d) e@f.g) @ example\n .net', "a.b@example.net"),
        ('"bob@spam.test" <a@example.net>', "a@example.net"),
        ("bob@spam.test <a@example.net>", "a@example.net"),
        ("a@example.net (bob@spam.test)", "a@example.net"),
        ("<@relay.test,@other.test:a@example.net>", "a@example.net"),
        ("Team: a@example.net, B <b@example.org>;", "a@example.net b@example.org"),
        ("Smith, Ann <a@example.net>", "a@example.net"),
        ('"Open <a@example.net>', "a@example.net"),
        ("Ann :-) <a@example.net", "a@example.net"),
        ("a%40b@bücher.example", "a%40b@xn--bcher-kva.example"),
        ("undisclosed:;", ""),
    ],
)
def test_addresses(value, expected):
    assert [str(address) for address in addresses(value)] == expected.split()


def test_well_formed_addresses_agree_with_the_standard_library():
    choose = random.Random(0).choice
    for _ in range(500):
        mailboxes = []
        for _ in range(choose([1, 2, 3])):
            address = (
                choose(["a", "a.b", '"a, b"', '"<x>"', "a(c)", '"q\\"r"']) + "@" + choose(["x.test", "(y@z)y.test"])
            )
            name = choose(["", "Ann", '"e@f.g, <h@i>"', "A (b, c@d)", '"("'])
            mailboxes.append(choose([address, f"{name} <{address}>"]))
        value = ", ".join(mailboxes)
        expected = [(own.username, own.domain) for own in policy.default.header_factory("to", value).addresses]
        assert addresses(value) == expected


@pytest.mark.parametrize("value", ["a@b.c, d@e.f", "<a@b.c> <d@e.f>", "a@b.c\nFrom: a@b.c", '"x <a@b.c>', "x@y@b.c"])
def test_an_ambiguous_author_is_nobody(value):
    assert sole_author(["a@b.c"]) == ("a", "b.c")
    assert sole_author(value.split("\nFrom:")) is None


@pytest.mark.parametrize(
    ("results", "domains"),
    [
        ("dkim=pass header.i=@example.org header.s=k header.b=a/b+c=", "example.org"),
        ('dkim = pass (2048-bit key; secure) reason="" header . d = "Example.org"', "example.org"),
        ("dkim/1=pass header.d=evil.test header.i=@example.org", "evil.test"),
        ('spf=pass smtp.mailfrom="a b"@example.org', "example.org"),
        ('spf=pass smtp.mailfrom="a@example.org"', "example.org"),
        ('spf=pass smtp.mailfrom="a@example.org"@evil.test', "evil.test"),
        ("spf=pass smtp.mailfrom=example.org\xa0@evil.test", "evil.test"),
        ("spf=pass smtp.mailfrom=example.org @evil.test", ""),
        ("spf=pass smtp.mailfrom=example.org smtp.mailfrom=evil.test", ""),
        ("spf=pass smtp.helo=example.org", ""),
        ('spf=fail (from="); dkim=pass header.d=example.org ("@evil.test)', ""),
        ("dkim=pass header.d=example.org; dmarc=fail header.from=example.org", ""),
        ("none", ""),
    ],
)
def test_results(results, domains):
    assert proven(f'Authentication-Results: (c) "MX.test" 1;\r\n {results}\r\n{OUTSIDE}') == set(domains.split())


def test_only_headers_above_the_trusted_hop_count():
    dmarc = "Authentication-Results: mx.test; dmarc=none header.from=example.org\n"
    local = "Received: from localhost (localhost [127.0.0.1]) by mx.test\nReceived: by mx.test (from userid 8)\n"
    for head in (dmarc + DKIM + OUTSIDE, local + dmarc + SPF + OUTSIDE):
        assert proven(head) == {"example.org"}
    posing = "Received: from [127.0.0.1] (unknown [192.0.2.9]) by mx.test\n"
    for head in (OUTSIDE + DKIM, dmarc + OUTSIDE + SPF, posing + DKIM + OUTSIDE, DKIM, local + DKIM):
        assert not proven(head)
    assert not proven(SPF.replace("identity=mailfrom", "identity=helo") + OUTSIDE)
    gateway = "Received: from gate (gate [10.0.0.2]) by mx.test\n" + DKIM + OUTSIDE
    assert not proven(gateway)
    assert proven(gateway, trusted_relays=["10.0.0.0/8"])
    assert proven(OUTSIDE + DKIM, results_below_received=True)
    assert not proven(OUTSIDE + dmarc + DKIM, results_below_received=True)
    assert proven(OUTSIDE + DKIM.replace("mx.test", "mx.google.com"), authserv_id="mx.google.com")


def test_what_each_way_in_can_prove():
    proving = {
        way for way in (None, *WAYS_IN) if proven(DKIM + OUTSIDE, way_in=way) or proven(SPF + OUTSIDE, way_in=way)
    }
    assert proving == WAYS_IN.keys() - {"rspamd-service"}
    for way in ("spamass-milter", "rspamd-service"):
        assert not proven(OUTSIDE + DKIM, way_in=way)
        assert bool(proven(OUTSIDE + DKIM, way_in=way, results_below_received=True)) == (way == "spamass-milter")
        assert arrival(OUTSIDE + FAILED, way_in=way).failed_dmarc()
    assert not arrival(OUTSIDE + FAILED).failed_dmarc()


@pytest.mark.parametrize("protocol", ["IMAP (fetchmail-6.4)", "LMTP id 1"])
def test_the_route_and_the_results_are_found_past_the_same_lines(protocol):
    moved = f"Received: from mx.test ([198.51.100.1]) by store.test with {protocol}\n"
    assert arrival(moved + FAILED + OUTSIDE).failed_dmarc()
    assert proven(moved + DKIM + OUTSIDE) == {"example.org"}
    assert arrival(moved + OUTSIDE).client.address == "192.0.2.1"


def test_results_without_a_name_count_only_at_microsoft():
    head = (
        "Received: from A.prod.test (2001:db8:5::1) by B.prod.test (2001:db8:6::2) with Microsoft SMTP Server id 15\n"
        "Authentication-Results: spf=pass (sender IP is 192.0.2.1)\n smtp.mailfrom=example.org; dkim=none (unsigned)\n"
        " header.d=none;dmarc=pass action=none header.from=example.org;compauth=pass reason=100\n"
        "Received: from out.example.org (192.0.2.1) by C.protection.test (10.1.2.3) with Microsoft SMTP Server id 15\n"
    )
    pool = {"trusted_relays": ["2001:db8::/32"]}
    for name in ("mx.test", None):
        assert proven(head, way_in="microsoft-365", authserv_id=name, **pool) == {"example.org"}
        assert arrival(head.replace("=pass", "=fail"), way_in="microsoft-365", authserv_id=name, **pool).failed_dmarc()
        assert not proven(head, authserv_id=name, **pool)


@pytest.mark.parametrize(
    ("domain", "listing"), [("xn--strae-oqa.example", "allow"), ("straße.example", "allow"), ("strasse.example", None)]
)
def test_an_international_domain_is_not_its_transliteration(domain, listing):
    content = f"{DKIM.replace('example.org', domain)}{OUTSIDE}From: a@{domain}\n\nhello\n".encode()
    allow = AddressList.parse("allow", ["straße.example"])
    assert Standing(site_with(), content, ()).listing(allow, AddressList()) == listing


@pytest.mark.parametrize("piece", ["(", '"', "<", "a ", "@", "\\", ". ", "a=b ", "<a,", "[1"])
def test_long_soup_names_nobody(piece):
    soup = piece * 50_000
    assert addresses(soup) == []
    assert parse_results(f"x; {soup}")[1] in ([], [("a", "b", "")])
    assert not proven(f"Received: from {soup} by x\n{DKIM}")
