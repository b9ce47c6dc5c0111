"""The scorers that a model file can hold."""

from stockade.core.archive import Archive, require
from stockade.core.errors import StockadeError
from stockade.core.registry import Registry
from stockade.models.scorer import Scorer

SCORERS = Registry[type[Scorer]](
    {
        "linear": "stockade.models.banks.scorer:LinearScorer",
        "kernel": "stockade.models.banks.scorer:KernelScorer",
        "view": "stockade.models.tokens.grouped_scorer:GroupedScorer",
        "capped": "stockade.models.tokens.capped_scorer:CappedScorer",
        "heaviest": "stockade.models.tokens.heaviest_scorer:HeaviestScorer",
        "balance": "stockade.models.tokens.balance_scorer:BalanceScorer",
        "forest": "stockade.models.trees.scorer:Forest",
        "experts": "stockade.models.experts.scorer:Experts",
        "tiers": "stockade.models.tiers.scorer:Tiers",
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
