"""Which rules of a page's style sheets reach each element.

turbohtml parses the declarations, matches the selectors and gives their specificity. A rule that holds only on some
screens is kept apart, since it can make text doubtful but neither shown nor hidden.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from turbohtml import Document, Element, SelectorSyntaxError
from turbohtml.convert import css_specificity

from stockade.formats.mail.budget import WorkBudget
from stockade.formats.mail.html.styles import Declaration, declarations

MAX_NESTING = 16
MAX_SELECTOR_CHARACTERS = 1000
USUAL_DEPTH = 64
MAX_DEPTH = 512  # the parser's

_STRING = r""""(?>[^"\\\n]++|\\.)*+"?|'(?>[^'\\\n]++|\\.)*+'?"""
_URL = r"""[uU][rR][lL]\([^)"']*+\)?"""
_COMMENT = re.compile(rf"({_STRING}|{_URL}|\\.)|/\*.*?(?:\*/|\Z)|<!--|-->", re.DOTALL)
_UP_TO_BRACE = re.compile(rf"""((?>[^{{}}"'\\]++|{_STRING}|\\.?)*+)([{{}}]|\Z)""", re.DOTALL)
_SELECTOR = re.compile(rf"""(?>[^,"'(\[\\]++|{_STRING}|\\.|\((?>[^()]++|\([^()]*+\))*+\)?|\[[^\]]*+\]?)++""")
_EVERY_SCREEN = re.compile(r"(?:^|,)\s*+(?:only\s++)?(?:all|screen)\s*+(?:,|$)|^\s*$")
_NO_SCREEN = re.compile(r"\s*+(?:only\s++)?(?:print|speech)\b[^,]*+")
_DARK_MODE = re.compile(r"\s*+(?:(?:only\s++)?screen\s++and\s*+)?\(\s*+prefers-color-scheme\s*+:\s*+dark\s*+\)\s*+")
_GENERATED_TEXT = re.compile(r"::?(?:before|after|marker)", re.IGNORECASE)
_STEP = re.compile(r"[\s>+~]+|:")
_DEEP_ELEMENT = ">".join("*" * USUAL_DEPTH)
_COLOURING = ("color", "background", "--", "-webkit-text-fill-color", "filter")


class PageSize(NamedTuple):
    """What the cost of matching a rule depends on."""

    n_tags: int
    n_characters: int  # at least as many as its attributes hold


class Matched(NamedTuple):
    """The declarations that reach one element, weakest first."""

    always: tuple[Declaration, ...] = ()
    sometimes: tuple[tuple[Declaration, ...], ...] = ()  # those of each conditional rule


class Sheets(NamedTuple):
    """What a page's style sheets come to."""

    matched: dict[Element, Matched]
    generated_text: list[str]  # of `::before` and `::after`
    resolved: bool  # False if the rules were too costly to match


class _Context(NamedTuple):
    """What the blocks around a declaration say about when it holds."""

    selector: str = ""
    possible: bool = True
    conditional: bool = False
    dark: bool = False


class _Rule(NamedTuple):
    """One selector of a style sheet, with its declarations."""

    specificity: tuple[int, int, int]
    selector: str
    declarations: tuple[Declaration, ...]
    conditional: bool


class _TooCostly(Exception):
    """The style sheets are past a limit on work."""


def read_sheets(document: Document, elements: list[Element], size: PageSize, budget: WorkBudget) -> Sheets:
    sheets = Sheets({}, [], resolved=True)
    try:
        rules = [rule for element in elements for rule in _rules(element, sheets, budget)]
        depth = MAX_DEPTH if rules and size.n_tags > USUAL_DEPTH and document.select_one(_DEEP_ELEMENT) else USUAL_DEPTH
        for rule in sorted(rules, key=lambda rule: rule.specificity):
            if not budget.spend_on_matching(
                size.n_tags * _matching_cost(rule.selector, depth) + size.n_characters // 50
            ):
                raise _TooCostly
            _match(rule, document, sheets.matched, budget)
    except _TooCostly:
        return Sheets({}, sheets.generated_text, resolved=False)
    return sheets


def _rules(element: Element, sheets: Sheets, budget: WorkBudget) -> Iterator[_Rule]:
    if (element.attr("type") or "text/css").strip().lower() != "text/css":
        return
    for context, block in _blocks(element.text, _within(_Context(), f"@media {element.attr('media') or ''}"), budget):
        stated = declarations(block)
        contents = [value for name, value, _ in stated if name == "content" and value.startswith(("'", '"'))]
        if contents and _GENERATED_TEXT.search(context.selector):
            sheets.generated_text.extend(contents)
        stated = tuple([declaration for declaration in stated if declaration.name != "content"])
        if context.dark:  # the client darkens the page too, so these colours are not judged against white
            stated = tuple(declaration for declaration in stated if not declaration.name.startswith(_COLOURING))
        for selector in _SELECTOR.findall(context.selector) if stated else ():
            if not budget.spend_on_styles(len(stated) + 5):
                raise _TooCostly
            if len(selector) > MAX_SELECTOR_CHARACTERS:
                raise _TooCostly
            selector = re.sub(r"(?i):(?:any-)?link\b", "[href]", selector).strip()
            try:
                yield _Rule(css_specificity(selector)[0], selector, stated, context.conditional)
            except SelectorSyntaxError:
                continue


def _blocks(sheet: str, outermost: _Context, budget: WorkBudget) -> Iterator[tuple[_Context, str]]:
    """Each run of declarations that may hold on a screen."""
    contexts = [outermost]
    for piece in _UP_TO_BRACE.finditer(_COMMENT.sub(r"\1", sheet)):
        if len(contexts) > MAX_NESTING or not budget.spend_on_styles(1):
            raise _TooCostly
        block, brace = piece.groups()
        context = contexts[-1]
        if brace == "{":
            block, _, prelude = block.rpartition(";")
            contexts.append(_within(context, prelude.strip()))
        elif len(contexts) > 1:
            contexts.pop()
        if context.possible and context.selector and ":" in block:
            yield context, block


def _within(context: _Context, prelude: str) -> _Context:
    if not prelude.startswith("@"):
        if not context.selector:
            return context._replace(selector=prelude)
        if len(context.selector) * (1 + prelude.count("&")) + len(prelude) > MAX_SELECTOR_CHARACTERS:
            raise _TooCostly
        nested = (prelude if "&" in prelude else f"& {prelude}").replace("&", f":is({context.selector})")
        return context._replace(selector=nested, conditional=True)  # few clients know nested rules
    rule = prelude.lower()
    if not rule.startswith("@media"):
        applies = rule.startswith(("@supports", "@layer", "@container", "@scope"))
        return context._replace(conditional=True, possible=context.possible and applies)
    query = rule.removeprefix("@media")
    if _EVERY_SCREEN.search(query):
        return context
    return context._replace(
        possible=context.possible and not _NO_SCREEN.fullmatch(query),
        conditional=True,
        dark=context.dark or bool(_DARK_MODE.fullmatch(query)),
    )


def _match(rule: _Rule, document: Document, matched: dict[Element, Matched], budget: WorkBudget) -> None:
    try:
        elements = document.select(rule.selector)
    except SelectorSyntaxError:
        return
    # Elements that the same rules have reached share one record, so that a large table costs little.
    successors: dict[int, tuple[Matched, Matched]] = {}
    unmatched = Matched()
    if not budget.spend_on_matching(30 * len(elements)):
        raise _TooCostly
    for element in elements:
        old = matched.get(element, unmatched)
        if id(old) not in successors:
            if rule.conditional:
                new = Matched(old.always, (*old.sometimes, rule.declarations))
            else:
                new = Matched(old.always + rule.declarations, old.sometimes)
            if not budget.spend_on_styles(1 + (len(new.always) + len(new.sometimes)) // 20):
                raise _TooCostly
            successors[id(old)] = old, new
        matched[element] = successors[id(old)][1]


def _matching_cost(selector: str, depth: int) -> int:
    """The visits that a selector may cost for each element. Each step may climb the tree, from each sibling too."""
    n_steps = len(_STEP.findall(selector))
    n_climbs = n_steps * (depth // 8 if "~" in selector and n_steps > 2 else 1)
    return 1 + len(selector) // 20 + n_climbs * depth // 8
