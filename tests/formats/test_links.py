"""International hosts, and the addresses that a link wraps."""

import base64
from urllib.parse import quote

import pytest
from mail_forms import HTML, PLAIN, part, sent

from stockade.formats.mail.content import read_content
from stockade.formats.mail.links import ascii_host, domain_of, unicode_host

TARGET = "https://login.evil.example/verify"
ESCAPED = quote(TARGET, safe="")


@pytest.mark.parametrize(
    ("host", "encoded", "domain"),
    [
        ("www.faß.de", "www.xn--fa-hia.de", "xn--fa-hia.de"),  # IDNA 2003 makes it fass.de, which is another's
        ("βόλος.com", "xn--nxasmm1c.com", "xn--nxasmm1c.com"),
        ("www.example.公司.cn", "www.example.xn--55qx5d.cn", "example.xn--55qx5d.cn"),
    ],
)
def test_a_host_is_spelt_alike_in_links_and_addresses(host, encoded, domain):
    assert (ascii_host(host), unicode_host(encoded), domain_of(encoded)) == (encoded, host, domain)
    content = read_content(sent(part(f'<a href="http://{host}/">a</a> http://{host}', HTML), sender=f"<a@{host}>"))
    assert [content.sender, *(link.host for link in content.links)] == [encoded] * 3


@pytest.mark.parametrize(
    "wrapping",
    [
        f"?url={ESCAPED}&data=05",
        f"?q={TARGET}&sa=D",
        f"L0/{ESCAPED}",
        "?u=https:%2F%2Flogin.evil.example%2Fverify",
        "?u=https:%252f%252flogin.evil.example%252fverify",
        "?u=HTTPS%3A//login.evil.example/verify",
        "?u=" + "".join(f"%{byte:02X}" for byte in TARGET.encode()),
        f"?u={quote(ESCAPED)}",
        f"?url={quote(f'https://wrap.example/?u={ESCAPED}', safe='')}",
        "v2/url?u=https-3A__login.evil.example_verify&d=Dw",
        f"?u=a1{base64.urlsafe_b64encode(TARGET.encode()).decode().rstrip('=')}&ntb=1",
    ],
)
def test_a_wrapped_link_gives_its_target_too(wrapping):
    address = f"https://wrap.example/{wrapping}"
    for body in (part(address, PLAIN), part(f'<a href="{address}">x</a>', HTML)):
        links = read_content(sent(body)).links
        assert {link.host for link in links} == {"wrap.example", "login.evil.example"}
        assert TARGET in [link.url for link in links]


@pytest.mark.parametrize("path", ["docs/http-client", "?scheme=https&next=/home", "httpd.conf", "aHR0cDovL"])
def test_an_ordinary_link_wraps_nothing(path):
    assert len(read_content(sent(part(f"https://example.org/{path}", PLAIN))).links) == 1
