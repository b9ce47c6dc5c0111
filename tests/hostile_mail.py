"""Messages built to cost time or memory. Each shape takes a size in bytes, and comes out at about that size.

Run as a script with a size, it reads every shape under a cap on memory, and prints what each cost as JSON.
"""

import base64
import json
import random
import resource
import sys
import time
from contextlib import suppress

from mail_forms import B64, HTML, PLAIN, file_part, mixed, part, sent

from stockade.core.errors import Unreadable
from stockade.formats.mail.content import read_content

MEMORY_CAP = 1 << 30


def times(piece, size):
    return piece * (size // len(piece if isinstance(piece, bytes) else piece.encode()))


def numbered(template, size):
    return "".join(template.replace("#", str(index)) for index in range(size // (len(template) + 4)))


def page(html):
    return part(html, HTML)


def styled(sheet, body):
    return page(f"<style>{sheet}</style>{body}")


def nested(content, depth, repeated=""):
    for level in range(depth):
        content = repeated.encode() + mixed(f"boundary=b{level}x", content, boundary=f"b{level}x")
    return content


def encoded_again(content, depth):
    for _ in range(depth):
        content = part(base64.encodebytes(b"Subject: x\n" + content), "Content-Type: message/rfc822", B64)
    return content


def letters(size, alphabet):
    return "".join(random.Random(0).choices(alphabet, k=size))


def field(template, piece):
    return lambda size: part("x", template.replace("#", times(piece, min(size, 1_000_000))))


SHAPES = {
    "blank base64 lines": lambda n: mixed("boundary=cut", part(times("\n", n), PLAIN, B64)),
    "base64 chunks": lambda n: part(times("QQ=", n), PLAIN, B64),
    "base64 and spaces": lambda n: part(times(" ", n) + "\n!", PLAIN, B64),
    "equals signs": lambda n: part(times("=", n), "Content-Transfer-Encoding: quoted-printable"),
    "padded soft breaks": lambda n: part(times("= \n", n), "Content-Transfer-Encoding: quoted-printable"),
    "uuencoded lines": lambda n: part(times("!!\n", n), "Content-Transfer-Encoding: x-uuencode"),
    "uuencoded files": lambda n: part(times("begin 644 a.eml\n!00``\n", n)),
    "flowed lines": lambda n: part(times("a \n", n), f"{PLAIN}; format=flowed; delsp=yes"),
    "empty parts": lambda n: part(times("--cut\n\n", n), "Content-Type: multipart/mixed; boundary=cut"),
    "closing delimiters": lambda n: part(times("--cut--\n", n), "Content-Type: multipart/mixed; boundary=cut"),
    "near delimiters": lambda n: part(numbered("--cut#\n", n), "Content-Type: multipart/mixed; boundary=cut"),
    "many pages": lambda n: mixed("boundary=cut", *[page("<style>p{top:0}</style><p>x")] * min(n // 80, 19_000)),
    "deep and large": lambda n: nested(part(times("\n--b", n)), 120),
    "readings at each level": lambda n: nested(part(times("a ", n)), 40, "Content-Type: text/plain\n"),
    "encoded at each level": lambda n: encoded_again(part(times("a ", n // 20)), 10),
    "large headers in parts": lambda n: mixed("boundary=cut", *[part("", times("a:\n", n // 50))] * 50),
    "many fields": lambda n: part("x", numbered("Content-Type: a/#\n", min(n, 900_000))),
    "many subjects": lambda n: part("x", numbered("Subject: #\nTo: #\n", min(n, 900_000))),
    "many charsets": lambda n: part(times("é ", n), PLAIN + "".join(f"; charset=iso-8859-{i}" for i in range(2, 17))),
    "semicolons": field("Content-Type: text/plain#", ";"),
    "open comments": field("Content-Type: text/plain#", "("),
    "spaces in a field": field("Content-Type: text#/plain; a#", " "),
    "a long token": field("Content-Type: #", "a"),
    "sections": field("Content-Type: text/plain#", "; name*1*=%41"),
    "encoded words": field("Subject: #", "=?utf-8?b?QQ?==?x?q?"),
    "open encoded words": field("Subject: #", "=?a"),
    "one-letter words": lambda n: part(times("a ", n)),
    "distinct words": lambda n: part(letters(n, "abcdefghijklmnopqrstuvwxyz     ")),
    "Han characters": lambda n: part(letters(n // 3, [chr(code) for code in range(0x4E00, 0x9000)]), PLAIN),
    "expanding characters": lambda n: part(times("\ufdfa\u3316", n), PLAIN),
    "accents": lambda n: part("a" + times("\u0301\u0316", n), PLAIN),
    "foreign marks": lambda n: part(times("\u064b", n), PLAIN),
    "overrides": lambda n: part(times("\u202ea", n), PLAIN),
    "NULs": lambda n: part(times("a\0", n), PLAIN),
    "links": lambda n: part(numbered("http://é#.a/", n), PLAIN),
    "user names": lambda n: part(times("http://" + "a" * 290, n)),
    "wrapped links": lambda n: part(numbered("http://a#.bc/?u=http%3A//b.cd/&", n)),
    "invalid wrapped links": lambda n: part(numbered("http://a#.bc/&http:/[&http%3A/[&", n)),
    "links in links": lambda n: part(numbered("http://a#.bc/", n)),
    "blank glyphs": lambda n: part(times("a\u200a\u2800\u3164\u2009", n // 2) + times("\u3164", n // 2), PLAIN),
    "open scripts": lambda n: file_part("a.html", "atob" + times("<script '%3C \"AAAA location ", n)),
    "meta tags": lambda n: part(times("<meta ", n), "Content-Type: text/html"),
    "formatting tags": lambda n: page("<p>" + numbered("<b a=#>", n // 2) + times("<p>x", n // 2)),
    "reopened tags": lambda n: mixed(
        "boundary=cut", *[page("<p>" + "<b><i><u><s>" * 4 + "<p>x" * 9000)] * (n // 36_000)
    ),
    "reopened style": lambda n: page(f'<p><b style="{times("top:0;", n // 2)}">' + "<p>x" * 9000),
    "reopened link": lambda n: page(f'<p><a href="é{times("a", n // 2)}">' + times("<p>x", n // 2)),
    "reopened class": lambda n: styled(
        numbered(".a#{top:0}", n // 10), f'<p><a class="{times("b ", n // 2)}">' + times("<p>x", n // 10)
    ),
    "reopened colour": lambda n: page(f'<p><font color="{times("f", n)}">' + "<p>x" * 9000),
    "nested blocks": lambda n: page(times("<div>x", n)),
    "paragraphs past the parser's depth": lambda n: page("<span>" * 600 + times("<p>x", n)),
    "list items past the parser's depth": lambda n: page(times("<div>", n // 2) + times("<li>x", n // 2)),
    "many deep pages": lambda n: mixed("boundary=cut", *[page("<span>" * 600 + "<p>x" * 9000)] * (n // 40_000)),
    "nested links": lambda n: page("<a href=a.bc><table><td>" * 100 + times("a.b<i></i>", n)),
    "misnested tags": lambda n: page(times("<a><div>", n)),
    "nested templates": lambda n: page(times("<template>x", n)),
    "attributes": lambda n: page(f"<p {numbered('a# ', n)}>"),
    "stray end tags": lambda n: page(times("<span>", n // 2) + times("</x>", n // 2)),
    "floats": lambda n: page(times('x<i style="float:left">', n)),
    "distinct styles": lambda n: page(numbered('<p style="color:rgb(#,1,1)">x', n)),
    "comments for Outlook": lambda n: page(times("<!--[if mso]><xml <style >x<![endif]-->", n)),
    "many rules": lambda n: styled(numbered(".a# p{top:0}", n // 2), times("<p>x", n // 2)),
    "rules for everything": lambda n: styled(times("*{top:0}", n // 2), times("<p>x", n // 2)),
    "conditional rules": lambda n: styled(times("@media (a){*{top:0}}", n // 100), times("<p>x", n)),
    "slow selectors": lambda n: styled("b~div div~div p~p{top:0}" * 5, ("<div>" + "<p></p>" * (n // 3500)) * 500),
    "nested rules": lambda n: styled(times("a,& &{", n), "<a>x"),
    "open brackets": lambda n: styled(times("a(", n // 2) + "{top:0}" + times("/*url(", n // 2), "<a>x"),
    "variables": lambda n: styled("*{--a:var(--a)var(--a);color:var(--a)}", numbered('<i style="--b#:1">', n)),
    "digits in a length": lambda n: page(numbered(f'<p style="top:#{"1" * 280}!;color:rgb({"(" * 200}">x', n)),
}


def costs(size, names):
    """The seconds of CPU that each shape takes. Past the cap on memory, this raises or the process dies."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP + 20 * size, MEMORY_CAP + 20 * size))
    for name in names or SHAPES:
        message = sent(SHAPES[name](size))
        start = time.process_time()
        with suppress(Unreadable):
            read_content(message)
        print(json.dumps([name, round(time.process_time() - start, 2)]), flush=True)


if __name__ == "__main__":
    costs(int(sys.argv[1]), sys.argv[2:])
