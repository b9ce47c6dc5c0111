import random
from email import policy
from ipaddress import ip_network

import pytest

from stockade.kinds.mail.trust.authentication import (
    addresses,
    header_fields,
    parse_results,
    proven_domains,
    sole_author,
    trusted_results,
)

OUTSIDE = "Received: from out.example.org (out.example.org [192.0.2.1])\n\tby mx.test (Postfix) with ESMTP\n"
DKIM = "Authentication-Results: mx.test; dkim=pass header.d=example.org\n"
SPF = "Received-SPF: Pass (mailfrom) identity=mailfrom; helo=x; envelope-from=a=b@example.org; receiver=<UNKNOWN>\n"


def proven(head, server="mx.test", **options):
    return proven_domains(trusted_results(header_fields(head), server, **options))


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
    assert sole_author(header_fields("From: a@b.c\n")) == ("a", "b.c")
    assert sole_author(header_fields(f"From: {value}\n")) is None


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
    assert proven(f'Authentication-Results: (c) "MX.test" 1;\r\n {results}\r\n') == set(domains.split())


def test_only_headers_above_the_trusted_hop_count():
    dmarc = "Authentication-Results: mx.test; dmarc=none header.from=example.org\n"
    local = "Received: from localhost (localhost [127.0.0.1]) by mx.test\nReceived: by mx.test (from userid 8)\n"
    for head in (dmarc + DKIM + OUTSIDE, local + dmarc + SPF + OUTSIDE, DKIM):
        assert proven(head) == {"example.org"}
    posing = "Received: from [127.0.0.1] (unknown [192.0.2.9]) by mx.test\n"
    for head in (OUTSIDE + DKIM, dmarc + OUTSIDE + SPF, posing + DKIM + OUTSIDE, dmarc + DKIM, local + DKIM):
        assert not proven(head)
    assert not proven(SPF.replace("identity=mailfrom", "identity=helo") + OUTSIDE)
    gateway = "Received: from gate (gate [10.0.0.2]) by mx.test\n" + DKIM + OUTSIDE
    assert not proven(gateway)
    assert proven(gateway, relays=[ip_network("10.0.0.0/8")])
    assert proven(OUTSIDE + DKIM, below_received=True)
    assert not proven(OUTSIDE + dmarc + DKIM, below_received=True)
    assert proven(OUTSIDE + DKIM.replace("mx.test", "mx.google.com"), "mx.google.com")


@pytest.mark.parametrize("piece", ["(", '"', "<", "a ", "@", "\\", ". ", "a=b ", "<a,", "[1"])
def test_long_soup_names_nobody(piece):
    soup = piece * 50_000
    assert addresses(soup) == []
    assert parse_results(f"x; {soup}")[1] in ([], [("a", "b", "")])
    assert not proven(f"Received: from {soup} by x\n{DKIM}")
