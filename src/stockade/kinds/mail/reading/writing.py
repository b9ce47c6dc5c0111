"""Changing a real message: its texts and its header fields."""

import base64
import quopri
import re
from collections.abc import Iterable, Mapping
from email.message import Message

from stockade.kinds.mail.reading.mime import Mail, Part, parse_mail, split_header, written_body


def with_texts(mail: Mail, texts: Iterable[tuple[Part, str]]) -> bytes:
    """The message with new text in some parts, in each one's own charset and encoding where they can hold it."""
    copy = parse_mail(mail.source)
    twins = {id(part): twin for part, twin in zip(mail.parts, copy.parts, strict=True)}
    for original, text in texts:
        part = twins[id(original)]
        content = part.encoded(text)
        if content is None:
            content = text.encode(errors="replace")
            del part.node["content-type"]
            part.node["content-type"] = f"{part.media_type}; charset=utf-8"
        encoders = {"base64": base64.encodebytes, "quoted-printable": quopri.encodestring}
        part.node.set_payload(encoders.get(part.encoding, bytes)(content).decode("latin-1"))
    return _rewritten(mail.source, dict(copy.root.items()), written_body(copy.root))


def with_text_part(message: bytes, text: str) -> bytes:
    """The message with a plain-text part in front of what it holds."""
    wrapper = Message()
    wrapper["content-type"] = 'multipart/mixed; boundary="=_padded"'
    wrapper["content-transfer-encoding"] = "8bit"
    wrapper["content-disposition"] = "inline"
    part = Message()
    part["content-type"] = "text/plain; charset=utf-8"
    part.set_payload(text.encode().decode("latin-1"))
    wrapper.set_payload([part, parse_mail(message).root])
    return _rewritten(message, dict(wrapper.items()), written_body(wrapper))


def with_fields(message: bytes, fields: Mapping[str, str]) -> bytes:
    """The message with these fields at the end of its header, in place of any of the same names."""
    return _rewritten(message, fields, split_header(message.decode("latin-1"))[1])


def _rewritten(message: bytes, fields: Mapping[str, str], body: str) -> bytes:
    replaced = {name.lower() for name in fields}
    lines = re.split(r"\r?\n(?![ \t])", split_header(message.decode("latin-1"))[0].rstrip("\r\n"))
    kept = [line for line in lines if line and line.partition(":")[0].strip().lower() not in replaced]
    head = "\n".join([*kept, *(f"{name}: {value}" for name, value in fields.items())])
    return f"{head}\n\n{body}".encode("latin-1", "replace")
