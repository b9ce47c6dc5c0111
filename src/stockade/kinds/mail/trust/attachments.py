"""Signs that an attached file is meant to run, or to take a password."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from stockade.formats.mail.content import Content
from stockade.formats.mail.files.contents import Trait, is_among_code
from stockade.formats.text.words import RIGHT_TO_LEFT_OVERRIDE

# By their endings.
_PROGRAMS = frozenset("exe scr pif cpl msi msix msp appx hta lnk chm xll iso vhd vhdx scf".split())
_SCRIPTS = frozenset("js jar bat cmd ps1 reg vbs vbe jse wsf wsh".split())
_OF_SOFTWARE = frozenset("js jar bat cmd ps1 dll".split())  # in a folder of code, these only warn
# Opening one of these fetches something and runs it, or connects to another machine.
_LAUNCHERS = frozenset(
    "url website rdp msc iqy slk jnlp application appref-ms appinstaller diagcab library-ms search-ms "
    "searchconnector-ms settingcontent-ms".split()
)
_RUNNABLE = _PROGRAMS | _SCRIPTS | _LAUNCHERS | {"dll"}
_WITH_MACROS = frozenset("docm dotm xlsm xltm xlam pptm potm ppam ppsm".split())
_DOCUMENTS = frozenset("pdf doc docx xls xlsx ppt pptx rtf txt csv jpg jpeg png gif mp3 mp4 wav".split())
_DISGUISED = _RUNNABLE | {"com", "htm", "html", "shtml", "svg", "mht", "mhtml"}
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
        yield from _name_signs(part.filename, among_code=False)
    for names in files.listings:
        for name in names:
            yield from _name_signs(name, among_code=is_among_code(name))


def _name_signs(filename: str, among_code: bool) -> Iterator[str]:
    inner, ending = _endings(filename)
    if among_code and ending in _OF_SOFTWARE:
        yield "source_code"
    elif ending in _RUNNABLE:
        yield _SCRIPT if ending in _SCRIPTS else "executable"
    is_module = among_code and ending == "js"  # such as jquery.csv.js
    if ending in _DISGUISED and ((inner in _DOCUMENTS and not is_module) or RIGHT_TO_LEFT_OVERRIDE in filename):
        yield "double_ending"
    if ending in _WITH_MACROS or filename.lower().endswith("vbaproject.bin"):
        yield "macros"


def _endings(filename: str) -> tuple[str, str]:
    """A name's last ending but one, and its last. Windows ignores dots and spaces after them."""
    found = _ENDINGS.search(filename[-300:].lower())
    return (found[1] or "", found[2]) if found else ("", "")
