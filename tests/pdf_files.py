"""Pieces of harmless PDFs, and ways to carry one."""

import base64
import io
import quopri

import pikepdf
from samples import pdf

PACKED = {"object_stream_mode": pikepdf.ObjectStreamMode.generate}


def handwritten(*objects, trailer=b"/Root 1 0 R"):
    """A file without a cross-reference table, which viewers rebuild."""
    body = b"".join(b"%d 0 obj\n%s\nendobj\n" % numbered for numbered in enumerate(objects, 1))
    return b"%PDF-1.5\n" + body + b"trailer\n<<" + trailer + b">>\n%%EOF\n"


def stream(data, entries=b""):
    return b"<<%s/Length %d>>\nstream\n%s\nendstream" % (entries, len(data), data)


def carrying(inner, as_annotation=False, **saving):
    document = pikepdf.open(io.BytesIO(pdf()))
    if as_annotation:  # with no type on the file, and no entry in the list of attachments
        specification = pikepdf.Dictionary(EF=pikepdf.Dictionary(F=document.make_stream(inner)))
        document.pages[0].Annots = [pikepdf.Dictionary(Subtype=pikepdf.Name.FileAttachment, FS=specification)]
    else:
        document.attachments["notes.txt"] = inner
    file = io.BytesIO()
    document.save(file, **saving)
    return file.getvalue()


def attached(content, header="Content-Type: application/pdf", encoding="base64"):
    encode = {"base64": base64.encodebytes, "quoted-printable": quopri.encodestring}[encoding]
    return f"{header}\nContent-Transfer-Encoding: {encoding}\n\n{encode(content).decode()}"
