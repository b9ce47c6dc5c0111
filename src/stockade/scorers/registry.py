"""The scorers that a model file can hold."""

from stockade.core.archive import Archive, require
from stockade.core.errors import StockadeError
from stockade.core.registry import Registry
from stockade.scorers.base import Scorer

SCORERS = Registry[type[Scorer]](
    {
        "linear": "stockade.scorers.banks:LinearScorer",
        "kernel": "stockade.scorers.banks:KernelScorer",
        "view": "stockade.scorers.view:ViewScorer",
        "capped": "stockade.scorers.capped:CappedScorer",
        "forest": "stockade.scorers.forest:Forest",
        "experts": "stockade.scorers.experts:Experts",
        "tiers": "stockade.scorers.tiers:Tiers",
    }
)


def store_scorer(scorer: Scorer, archive: Archive) -> None:
    """Write any scorer, with its type, into a section of its own."""
    scorer.store(archive)  # one that cannot be stored says why
    name = SCORERS.name_of(type(scorer))
    if name is None:
        raise StockadeError(f"A {type(scorer).__name__} cannot be saved without a pickle.")
    archive.metadata["type"] = name


def restore_scorer(archive: Archive, n_columns: int) -> Scorer:
    scorer = SCORERS[archive.metadata["type"]].restore(archive, n_columns)
    require(scorer.n_columns == n_columns, "list of columns")
    return scorer
