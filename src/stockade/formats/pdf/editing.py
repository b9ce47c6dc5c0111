"""Making additions to a PDF with qpdf. All that the file had stays in force, and nothing that is added can run.

Only the confined process that `additions` starts imports this module.
"""

import base64
import io
import json
from collections.abc import Callable, Iterator

import pikepdf
from pikepdf import Array, Dictionary, Name, Object, Pdf

from stockade.formats.pdf.parsing import DAMAGE, open_pdf

_PAGE_TEXT = b"BT /F1 11 Tf 72 720 Td (%s) Tj ET" % (b"Notes " * 20)


def edit_file(inputs: list[bytes]) -> Iterator[str]:
    """From a file and the JSON of each addition's amount, to the edited file in base64, or to nothing if that fails."""
    content, amounts = inputs
    file = io.BytesIO()
    try:
        with open_pdf(content) as pdf:
            for addition, amount in json.loads(amounts).items():
                _add(pdf, addition, amount)
            pdf.save(
                file,
                encryption=pdf.is_encrypted,
                compress_streams=False,
                fix_metadata_version=False,
                static_id=True,
            )
    except (*DAMAGE, AttributeError, pikepdf.PasswordError):
        return
    yield base64.b64encode(file.getvalue()).decode()


def _add(pdf: Pdf, addition: str, amount: int) -> None:
    if addition.startswith("/"):
        _keep(pdf, [Name(addition)] * amount)
    else:
        _ADDERS[addition](pdf, amount)


def _keep(pdf: Pdf, objects: list[Object]) -> None:
    """Refer to objects from an entry that viewers ignore, since saving drops those that nothing refers to."""
    kept = pdf.Root.get("/Added")
    pdf.Root.Added = Array(objects if kept is None else [kept, *objects])


def _add_forms(pdf: Pdf, amount: int) -> None:
    """A file has one form that viewers show. Any others are unused."""
    field = pdf.make_indirect(Dictionary(FT=Name.Tx, T="notes"))
    form = pdf.make_indirect(Dictionary(Fields=[field]))
    if "/AcroForm" not in pdf.Root:
        pdf.Root.AcroForm = form
        amount -= 1
    _keep(pdf, [Dictionary(AcroForm=form)] * amount)


def _add_attachments(pdf: Pdf, amount: int) -> None:
    taken = set(pdf.attachments)
    names = (f"notes-{number}.txt" for number in range(len(taken) + amount))
    for name in [name for name in names if name not in taken][:amount]:
        pdf.attachments[name] = b"Notes"


def _add_pages(pdf: Pdf, amount: int) -> None:
    font = pdf.make_indirect(Dictionary(Type=Name.Font, Subtype=Name.Type1, BaseFont=Name.Helvetica))
    for _ in range(amount):
        page = pdf.add_blank_page().obj
        page.Contents = pdf.make_stream(_PAGE_TEXT)
        page.Resources = Dictionary(Font=Dictionary(F1=font))


def _add_objects(pdf: Pdf, amount: int) -> None:
    _keep(pdf, [pdf.make_indirect(Dictionary()) for _ in range(amount)])


def _add_streams(pdf: Pdf, amount: int) -> None:
    _keep(pdf, [pdf.make_stream(b"") for _ in range(amount)])


def _add_images(pdf: Pdf, amount: int) -> None:
    pixel = Dictionary(Subtype=Name.Image, Width=1, Height=1, BitsPerComponent=8, ColorSpace=Name.DeviceGray)
    _keep(pdf, [pdf.make_stream(b"\xff", pixel) for _ in range(amount)])


def _add_kilobytes(pdf: Pdf, amount: int) -> None:
    _keep(pdf, [pdf.make_stream(b" " * (1000 * amount))])


def _add_title_characters(pdf: Pdf, amount: int) -> None:
    pdf.docinfo.Title = str(pdf.docinfo.get("/Title", "")) + "." * amount


_ADDERS: dict[str, Callable[[Pdf, int], None]] = {
    "form": _add_forms,
    "attachment": _add_attachments,
    "page": _add_pages,
    "object": _add_objects,
    "stream": _add_streams,
    "image": _add_images,
    "kilobyte": _add_kilobytes,
    "title character": _add_title_characters,
}
