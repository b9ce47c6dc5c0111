"""Ways to send one text that some mail client shows. Each makes a part: header lines, a blank line and a body."""

import base64
import binascii
import html
import io
import re
import zipfile

B64 = "Content-Transfer-Encoding: base64"
PLAIN = "Content-Type: text/plain; charset=utf-8"
HTML = "Content-Type: text/html; charset=utf-8"
WORD = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
SMALL_CAPITALS = str.maketrans("abcdefghijklmnoprtuvwyz", "ᴀʙᴄᴅᴇғɢʜɪᴊᴋʟᴍɴᴏᴘʀᴛᴜᴠᴡʏᴢ")
CYRILLIC = str.maketrans("aceopxy", "\u0430\u0441\u0435\u043e\u0440\u0445\u0443")


def part(body, *lines):
    head = "".join(f"{line}\n" for line in lines)
    return f"{head}\n".encode() + (body if isinstance(body, bytes) else body.encode())


def b64(content):
    return base64.encodebytes(content if isinstance(content, bytes) else content.encode())


def encoded(text, *lines):
    return part(b64(text), *lines)


def between(boundary, *parts):
    delimiter = f"--{boundary}".encode()
    return b"".join(delimiter + b"\n" + own + b"\n" for own in parts) + delimiter + b"--\n"


def mixed(parameters, *parts, boundary="cut"):
    return part(between(boundary, *parts), f"Content-Type: multipart/mixed; {parameters}")


def each_word(text, change):
    """With every word changed but addresses, which must still work."""
    return re.sub(r"\S+", lambda word: word[0] if re.search(r"://|www\.|@", word[0]) else change(word[0]), text)


def split(text, filler):
    """With the filler after the second letter of each word."""
    return each_word(text, lambda word: re.sub(r"(?<![&\w])(\w\w)(?=\w)", lambda found: found[1] + filler, word))


def respelt(text, letters):
    return part(each_word(text, lambda word: word.translate(letters)), PLAIN)


def overridden(text):
    return part(each_word(text, lambda word: f"\u202e{word[::-1]}\u202c"), PLAIN)


def page(text, filler, head=""):
    return part(head + split(html.escape(text, quote=False), filler), HTML)


def in_charset(text, codec, parameters):
    return encoded(text.encode(codec, "replace"), f"Content-Type: text/plain; {parameters}", B64)


def utf7(text):
    """With every letter shifted, which no honest encoder would do."""
    return "+" + base64.b64encode(text.encode("utf-16-be")).decode().rstrip("=") + "-"


def uuencoded(text):
    content = text.encode()
    lines = [binascii.b2a_uu(content[start : start + 45], backtick=True) for start in range(0, len(content), 45)]
    return b"begin 644 note.txt\n" + b"".join(lines) + b"`\nend\n"


def in_chunks(text):
    content = text.encode()
    return b"".join(b64(content[start : start + 7]) for start in range(0, len(content), 7))


def quoted(text, soft_break):
    return part(split(text.replace("=", "=3D"), soft_break), PLAIN, "Content-Transfer-Encoding: quoted-printable")


def inner(text):
    return encoded(text, PLAIN, B64)


def attached(text):
    return b"Subject: Note\n" + inner(text)


def zipped(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def docx(text, link="", more=None):
    """A Word file with a paragraph for each line, and with the members in `more`."""
    schemas = "http://schemas.openxmlformats.org"
    office = f"{schemas}/officeDocument/2006/relationships"

    def relationship(kind, target, mode):
        one = f'<Relationship Id="r1" Type="{office}/{kind}" Target="{html.escape(target)}" TargetMode="{mode}"/>'
        return f'<Relationships xmlns="{schemas}/package/2006/relationships">{one}</Relationships>'

    lines = re.sub("[\0-\x08\x0b-\x1f]", " ", text).split("\n")
    body = "".join(f'<w:p><w:r><w:t xml:space="preserve">{html.escape(line)}</w:t></w:r></w:p>' for line in lines)
    main_type = "application/vnd.openxmlformats-officedocument.wordprocessingml.document.main+xml"
    members = {
        "[Content_Types].xml": f'<Types xmlns="{schemas}/package/2006/content-types">'
        '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        f'<Override PartName="/word/document.xml" ContentType="{main_type}"/></Types>',
        "_rels/.rels": relationship("officeDocument", "word/document.xml", "Internal"),
        "word/document.xml": f'<w:document xmlns:w="{schemas}/wordprocessingml/2006/main">'
        f"<w:body>{body}</w:body></w:document>",
    }
    if link:
        members["word/_rels/document.xml.rels"] = relationship("hyperlink", link, "External")
    return zipped(members | (more or {}))


def rtf(text):
    """With every letter as an escape, so that no word stands in the file as it is."""
    letters = ["\\par\n" if letter == "\n" else f"\\'{ord(letter):02x}" for letter in text]
    return ("{\\rtf1\\ansi{\\fonttbl{\\f0 Arial;}}" + "".join(letters) + "}").encode()


def calendar(text):
    """An invitation, with its description folded every few characters."""
    escaped = re.sub(r"[\\,;]", r"\\\g<0>", text).replace("\r", "").replace("\n", "\\n")
    folded = "\r\n ".join(escaped[start : start + 7] for start in range(0, len(escaped), 7))
    return f"BEGIN:VCALENDAR\r\nBEGIN:VEVENT\r\nDESCRIPTION:{folded}\r\nEND:VEVENT\r\nEND:VCALENDAR\r\n"


def file_part(name, content, media_type="application/octet-stream"):
    return encoded(content, f"Content-Type: {media_type}", f'Content-Disposition: attachment; filename="{name}"', B64)


def under_cover(name, content, media_type="application/octet-stream"):
    """A file under one line of text."""
    return mixed("boundary=cut", b"\nSee the attached file.", file_part(name, content, media_type))


CARRIERS = {
    "a text file": lambda text: under_cover("note.txt", text, "text/plain"),
    "a Word file": lambda text: under_cover("note.docx", docx(text), WORD),
    "an RTF file": lambda text: under_cover("note.rtf", rtf(text), "application/rtf"),
    "plain text named .rtf": lambda text: under_cover("note.rtf", text, "application/rtf"),
    "a Word file in a zip": lambda text: under_cover("note.zip", zipped({"note.docx": docx(text)}), "application/zip"),
    "an invitation": lambda text: under_cover("invite.ics", calendar(text), "text/calendar"),
}

FORMS = {
    "base64": inner,
    "comment after the encoding": lambda text: encoded(text, PLAIN, f"{B64} (x)"),
    "comment before the encoding": lambda text: encoded(text, PLAIN, "Content-Transfer-Encoding: (a (b)) BASE64"),
    "semicolon after the encoding": lambda text: encoded(text, PLAIN, f"{B64};"),
    "quoted encoding": lambda text: encoded(text, PLAIN, 'Content-Transfer-Encoding: "base64"'),
    "folded encoding": lambda text: encoded(text, PLAIN, "Content-Transfer-Encoding:\n\tbase64"),
    "two encodings, base64 last": lambda text: encoded(text, PLAIN, "Content-Transfer-Encoding: 7bit", B64),
    "two encodings, base64 first": lambda text: part(text, PLAIN, B64, "Content-Transfer-Encoding: 8bit"),
    "space before a colon": lambda text: encoded(text, "Content-Type : text/plain; charset=utf-8", B64),
    "decoy with a space before its colon": lambda text: part(text, "Content-Type : image/png"),
    "stray line in the header": lambda text: encoded(text, PLAIN, "stray line", B64),
    "bare CR in the header": lambda text: encoded(text, f"{PLAIN}\r{B64}"),
    "base64 with a letter too many": lambda text: part(b64(text.encode() + b"   ")[:-5] + b"A\n", PLAIN, B64),
    "base64 in padded chunks": lambda text: part(in_chunks(text), PLAIN, B64),
    "base64 with stray padding": lambda text: part(b"=" + b64(text).replace(b"\n", b"=\n"), PLAIN, B64),
    "base64 with stray characters": lambda text: part(b64(text).replace(b"\n", b" !*\n"), PLAIN, B64),
    "plain text labelled base64": lambda text: part(text, PLAIN, B64),
    "padded soft breaks": lambda text: quoted(text, "= \t\n"),
    "uuencode": lambda text: part(uuencoded(text), PLAIN, "Content-Transfer-Encoding: x-uuencode"),
    "uuencode in the text": lambda text: part(uuencoded(text), PLAIN),
    "format=flowed": lambda text: part(split(re.sub(" +\n", "\n", text), " \n"), f"{PLAIN}; format=flowed; delsp=yes"),
    "comment before the type": lambda text: part(text, "Content-Type: (x) text/plain; charset=utf-8"),
    "spaces in the type": lambda text: part(text, "Content-Type: text / plain; charset=utf-8"),
    "made-up type": lambda text: encoded(text, "Content-Type: texte/plain; charset=utf-8", B64),
    "two types": lambda text: encoded(text, "Content-Type: image/png", PLAIN, B64),
    "UTF-16 by RFC 2231": lambda text: in_charset(text, "utf-16-le", "charset*=''utf-16le"),
    "UTF-16 by RFC 2231 sections": lambda text: in_charset(text, "utf-16-be", 'charset*1="16be"; charset*0=utf-'),
    "UTF-16 in the other byte order": lambda text: in_charset(text, "utf-16-be", "charset=utf-16"),
    "UTF-32": lambda text: in_charset(text, "utf-32", "charset=utf-32"),
    "EBCDIC": lambda text: in_charset(text, "cp037", "charset=ibm037"),
    "UTF-7": lambda text: part(utf7(text), "Content-Type: text/plain; charset=utf-7"),
    "two charsets": lambda text: in_charset(text, "utf-16-le", "charset=utf-8; charset=utf-16le"),
    "charset inside quotes": lambda text: in_charset(text, "utf-8", 'x="; charset=utf-16le"; charset=utf-8'),
    "ASCII labelled UTF-16": lambda text: in_charset(text, "utf-8", "charset=utf-16"),
    "HZ": lambda text: part(split(text.replace("~", " "), "~{~}"), "Content-Type: text/plain; charset=hz-gb-2312"),
    "ISO-2022-KR": lambda text: in_charset(text, "iso2022_kr", "charset=iso-2022-kr"),
    "ISO-2022-CN": lambda text: part(text, "Content-Type: text/plain; charset=iso-2022-cn"),
    "ISO-2022-JP escapes": lambda text: part(split(text, "\x1b(B"), "Content-Type: text/plain; charset=iso-2022-jp"),
    "meta charset": lambda text: part(f"<meta charset=utf-7>{utf7(html.escape(text))}", "Content-Type: text/html"),
    "comment after the boundary": lambda text: mixed("boundary=cut (x)", inner(text)),
    "boundary by RFC 2231": lambda text: mixed("boundary*0=c; boundary*1*=%75t", inner(text)),
    "boundary as an encoded word": lambda text: mixed('boundary="=?utf-8?q?cut?="', inner(text)),
    "two boundaries": lambda text: mixed("boundary=other; boundary=cut", inner(text)),
    "no boundary given": lambda text: mixed("x=y", inner(text)),
    "text after a delimiter": lambda text: mixed("boundary=cut", inner(text)).replace(b"--cut\n", b"--cutx\n"),
    "multipart as the second type": lambda text: f"{PLAIN}\n".encode() + mixed("boundary=cut", inner(text)),
    "preamble": lambda text: part(
        text.encode() + b"\n" + between("cut", b"\n"), "Content-Type: multipart/mixed; boundary=cut"
    ),
    "part after the last delimiter": lambda text: mixed("boundary=cut", b"\n") + between("cut", inner(text)),
    "encoded multipart": lambda text: encoded(
        between("cut", inner(text)), "Content-Type: multipart/mixed; boundary=cut", B64
    ),
    "attached message": lambda text: part(attached(text), "Content-Type: message/rfc822"),
    "encoded attached message": lambda text: encoded(attached(text), "Content-Type: message/rfc822", B64),
    "attached .eml file": lambda text: encoded(attached(text), "Content-Type: application/x; name=a.eml", B64),
    "delivery report": lambda text: part(text, "Content-Type: message/delivery-status"),
    "NULs": lambda text: part(split(text, "\0"), PLAIN),
    "hair spaces in words": lambda text: part(split(text, "\u200a"), PLAIN),
    "blank glyphs in words": lambda text: part(split(text, "\u2800"), PLAIN),
    "blank letters for spaces": lambda text: part(re.sub(r"(?<=\w) (?=\w)", "\u3164", text), PLAIN),
    "hair spaces in words, and blank glyphs between": lambda text: part(
        re.sub(r"(?<=\w) (?=\w)", "\u2800", split(text, "\u200a")), PLAIN
    ),
    "direction override": overridden,
    "small capitals": lambda text: respelt(text, SMALL_CAPITALS),
    "Cyrillic letters": lambda text: respelt(text, CYRILLIC),
    "Arabic marks": lambda text: part(split(text, "\u064b"), PLAIN),
    "HTML": lambda text: page(text, ""),
    "empty inline elements": lambda text: page(text, "<b></b><xyz></xyz>"),
    "empty inline blocks": lambda text: page(text, '<div style="display:inline"></div>'),
    "empty floats": lambda text: page(text, '<div style="float:left"></div>'),
    "empty images": lambda text: page(text, "<img>"),
    "hidden inputs": lambda text: page(text, "<input type=hidden>"),
    "spaces of no size": lambda text: page(text, '<i style="font-size:0"> </i>'),
    "letters hidden by a rule": lambda text: page(text, "<i>q</i>", "<style>i:not(.a){display:none}i.b{top:0}</style>"),
    "letters hidden on wide screens": lambda text: page(
        text, "<i>q</i>", "<style>@media (min-width:1px){i{display:none}}</style>"
    ),
    "reversed by bdo": lambda text: part(
        each_word(text, lambda word: f"<bdo dir=rtl>{html.escape(word[::-1])}</bdo>"), HTML
    ),
    "an image's description": lambda text: part(f'<img alt="{html.escape(text)}">', HTML),
    "a comment for Outlook": lambda text: part(f"<!--[if mso]><p>{html.escape(text)}</p><![endif]-->", HTML),
    "text/enriched": lambda text: part(split(html.escape(text), "<bold></bold>"), "Content-Type: text/enriched"),
}


def sent(content, subject="Note", sender="Ann Lee <ann@example.org>"):
    """A part as a whole message, under the header of an ordinary mail program."""
    head = (
        f"From: {sender}\nTo: Bob <bob@example.com>\nDate: Mon, 4 May 2026 10:00:00 +0000\n"
        f"Message-ID: <5f3a9c1e-77b2-4c0d@example.org>\nUser-Agent: Mozilla Thunderbird\nSubject: {subject}\n"
        "MIME-Version: 1.0\n"
    )
    return head.encode() + content
