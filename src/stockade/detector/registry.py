"""Every kind of input, by the name that `--recipe` and model files give it. Reading the names imports nothing."""

from typing import TYPE_CHECKING

from stockade.core.errors import require_choice
from stockade.core.registry import Registry

if TYPE_CHECKING:
    from collections.abc import Iterable

    from stockade.detector.kind import Kind
    from stockade.detector.sources import Sources

# In the order in which they are asked whether they recognise some data.
KINDS = Registry["Kind"](
    {
        "table": "stockade.kinds.table.kind:TABLE",
        "pdf": "stockade.kinds.pdf.kind:PDF",
        "mail": "stockade.kinds.mail.kind:MAIL",
        "phishing": "stockade.papers.phishing:PHISHING",
    }
)


def kind_of_sources(sources: "Sources") -> "Kind":
    """The kind that the user named, or else the first that recognises the data."""
    if sources.recipe is not None:
        require_choice("The recipe", sources.recipe, KINDS)
        return KINDS[sources.recipe]
    return next(kind for kind in KINDS.values() if kind.recognises(sources))


def kind_of_columns(names: "Iterable[str]") -> "Kind | None":
    """The kind whose features these columns plainly are, so that a model of them can scan its documents too."""
    names = list(names)
    return next((kind for kind in KINDS.values() if kind.owns_columns(names)), None)
