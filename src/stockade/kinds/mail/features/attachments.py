"""Signs that an attached file is meant to run, or to take a password."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from stockade.formats.mail.content import Content
from stockade.formats.mail.files.contents import FEW_FILES, Trait
from stockade.formats.text.words import RIGHT_TO_LEFT_OVERRIDE

# By their endings. Those of the first two sets count wherever they are, and the others not in a large archive.
_PROGRAMS = frozenset("exe scr pif cpl msi msix msp appx hta lnk chm xll iso vhd vhdx scf".split())
_RARE_SCRIPTS = frozenset("vbs vbe jse wsf wsh".split())
_COMMON_SCRIPTS = frozenset("js jar bat cmd ps1 reg".split())
# Opening one of these fetches something and runs it, or connects to another machine.
_LAUNCHERS = frozenset(
    "url website rdp msc iqy slk jnlp application appref-ms appinstaller diagcab library-ms search-ms "
    "searchconnector-ms settingcontent-ms".split()
)
_SCRIPTS = _RARE_SCRIPTS | _COMMON_SCRIPTS
_RUNNABLE = _PROGRAMS | _SCRIPTS | _LAUNCHERS | {"dll"}
_WITH_MACROS = frozenset("docm dotm xlsm xltm xlam pptm potm ppam ppsm".split())
_DOCUMENTS = frozenset("pdf doc docx xls xlsx ppt pptx rtf txt csv jpg jpeg png gif mp3 mp4 wav".split())
_DISGUISED = _RUNNABLE | {"com", "htm", "html", "shtml", "svg"}
_ENDINGS = re.compile(r"(?:\.(\w{1,5})[\s_]*)?\.([\w-]{1,20})[\s.]*$")

_SCRIPT = "script"  # an "executable" of the lesser sort
_SIGN_OF_TRAIT = {
    Trait.PROGRAM: "executable",
    Trait.MACROS: "macros",
    Trait.CLOSED: "closed_archive",
    Trait.SCRIPTED_PAGE: _SCRIPT,
}


class AttachmentFacts(NamedTuple):
    """What tells a lesser case of a sign from a grave one."""

    only_scripts: bool  # "executable" is due to scripts alone, with no program or launcher
    form_hosts: frozenset[str]  # where the pages behind "login_form" post to; "" for no web address


def attachment_signs(content: Content) -> set[str]:
    """The names of the signs that a message's files show."""
    return {"executable" if sign == _SCRIPT else sign for sign in _signs(content)}


def attachment_facts(content: Content) -> AttachmentFacts:
    signs = set(_signs(content))
    return AttachmentFacts(_SCRIPT in signs and "executable" not in signs, content.files.form_hosts)


def _signs(content: Content) -> Iterator[str]:
    files = content.files
    yield from (_SIGN_OF_TRAIT[trait] for trait in files.traits)
    if files.form_hosts:
        yield "login_form"
    if any(pdf.has_scripts for pdf in files.pdfs):
        yield "pdf_script"
    if any(pdf.problem for pdf in files.pdfs):
        yield "unreadable_pdf"
    for part in content.mail.attachments:
        yield from _name_signs(part.filename, among_many=False)
    for names in files.listings:
        for name in names:
            yield from _name_signs(name, among_many=len(names) > FEW_FILES)


def _name_signs(filename: str, among_many: bool) -> Iterator[str]:
    inner, ending = _endings(filename)
    if ending in (_PROGRAMS if among_many else _RUNNABLE) or ending in _RARE_SCRIPTS:
        yield _SCRIPT if ending in _SCRIPTS else "executable"
    if ending in _DISGUISED and (inner in _DOCUMENTS or RIGHT_TO_LEFT_OVERRIDE in filename) and not among_many:
        yield "double_ending"
    if ending in _WITH_MACROS or filename.lower().endswith("vbaproject.bin"):
        yield "macros"


def _endings(filename: str) -> tuple[str, str]:
    """A name's last ending but one, and its last. Windows ignores dots and spaces after them."""
    found = _ENDINGS.search(filename[-300:].lower())
    return (found[1] or "", found[2]) if found else ("", "")
