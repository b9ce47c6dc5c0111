"""The columns that describe a PDF, named as in the PDFMalware2022 table."""

GENERAL = (
    "pdfsize",
    "metadata size",
    "pages",
    "xref Length",
    "title characters",
    "isEncrypted",
    "embedded files",
    "images",
    "text",
    "header",
)
KEYWORDS = ("obj", "endobj", "stream", "endstream", "xref", "trailer", "startxref")

# Each column with the PDF name that it counts.
# Active content runs, opens or carries something, or has a record of exploits.
ACTIVE_NAMES = {
    "JS": b"JS",
    "Javascript": b"JavaScript",
    "AA": b"AA",
    "OpenAction": b"OpenAction",
    "Acroform": b"AcroForm",
    "JBIG2Decode": b"JBIG2Decode",
    "RichMedia": b"RichMedia",
    "launch": b"Launch",
    "EmbeddedFile": b"EmbeddedFile",
    "XFA": b"XFA",
}
NAMES = {"pageno": b"Page", "encrypt": b"Encrypt", "ObjStm": b"ObjStm", **ACTIVE_NAMES, "Colors": b"Colors"}

PDF_COLUMNS = (*GENERAL, *KEYWORDS, *NAMES)
