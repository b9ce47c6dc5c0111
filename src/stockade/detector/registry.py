"""Every kind of input, by the name that `--recipe` and model files give it. Reading the names imports nothing."""

from typing import TYPE_CHECKING

from stockade.core.errors import StockadeError, require_choice
from stockade.core.registry import Registry

if TYPE_CHECKING:
    from stockade.detector.examples import Examples
    from stockade.detector.kind import Kind
    from stockade.detector.sources import Sources

# In the order in which they are asked whether they recognise some data.
KINDS = Registry["Kind"](
    {
        "table": "stockade.kinds.table.kind:TABLE",
        "pdf": "stockade.kinds.pdf.kind:PDF",
        "mail": "stockade.kinds.mail.kind:MAIL",
        "phishing": "stockade.papers.phishing.kind:PHISHING",
    }
)
PLAIN_DETECTOR = "stockade.kinds.table.plain:plain_detector"  # makes a detector of a saved estimator


def kind_of_sources(sources: "Sources") -> "Kind":
    """The kind that the user named, or else the first that recognises the data."""
    if sources.recipe is not None:
        require_choice("The recipe", sources.recipe, KINDS)
        return KINDS[sources.recipe]
    return next(kind for kind in KINDS.values() if kind.recognises(sources))


def read_training(sources: "Sources") -> "Examples":
    """Examples of both classes, of the kind that the sources are."""
    kind = kind_of_sources(sources)
    if kind.reads_documents and not len(sources.tables) and not (sources.malicious and sources.benign):
        raise StockadeError("Training needs both classes; give --malicious and --benign.")
    return kind.read_examples(sources)
