"""Scorers, columns and recipes in an archive. Reading checks that the pieces fit together."""

from dataclasses import asdict
from typing import Any

import numpy as np

from stockade.core.archive import Archive
from stockade.core.columns import Columns
from stockade.core.kernels import Kernel
from stockade.scorers.banks import Bank, KernelScorer, LinearScorer
from stockade.scorers.vote import Vote


def require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"its {what} is not valid")


def texts(items: Any) -> tuple[str, ...]:
    require(isinstance(items, list) and all(isinstance(item, str) for item in items), "list of names")
    return tuple(items)


def put_scorer(archive: Archive, scorer: Bank) -> None:
    archive.arrays["bias"] = scorer.bias
    if scorer.vote:
        archive.metadata["vote"] = {"n_voters": scorer.vote.n_voters, "key": scorer.vote.key.hex()}
    if isinstance(scorer, LinearScorer):
        archive.arrays["weights"] = scorer.weights
    elif isinstance(scorer, KernelScorer):
        archive.metadata["kernel"] = asdict(scorer.kernel)
        archive.arrays |= {"coefs": scorer.coefs, "uses": scorer.uses, "scale": scorer.scale}
        archive.put_matrix("vectors", scorer.vectors)


def get_scorer(archive: Archive, n_columns: int) -> Bank:
    bias, vote = archive.array("bias", "f", None), None
    require(len(bias), "bank")
    if settings := archive.metadata.get("vote"):
        vote = Vote(int(settings["n_voters"]), bytes.fromhex(settings["key"]))
        require(0 < vote.n_voters <= len(bias) and vote.n_voters % 2, "vote")
    if "kernel" not in archive.metadata:
        return LinearScorer(weights=archive.array("weights", "f", len(bias), n_columns), bias=bias, vote=vote)
    settings = archive.metadata["kernel"]
    kernel = Kernel(settings["name"], float(settings["gamma"]), int(settings["degree"]), float(settings["coef0"]))
    require(kernel.name in ("rbf", "poly") and 0 <= kernel.gamma < np.inf and np.isfinite(kernel.coef0), "kernel")
    require(0 <= kernel.degree < 1000, "degree")
    coefs = archive.array("coefs", "f", len(bias), None)
    return KernelScorer(
        kernel=kernel,
        vectors=archive.matrix("vectors", coefs.shape[1], n_columns),
        coefs=coefs,
        uses=archive.array("uses", "b", len(bias), n_columns),
        scale=archive.array("scale", "f", n_columns),
        bias=bias,
        vote=vote,
    )


def put_columns(archive: Archive, columns: Columns) -> None:
    archive.metadata |= {"names": columns.names, "levels": columns.levels}
    archive.arrays |= {"lower": columns.lower, "upper": columns.upper, "integer": columns.integer}


def get_columns(archive: Archive) -> Columns:
    names, levels = texts(archive.metadata["names"]), tuple(map(texts, archive.metadata["levels"]))
    lower, upper = (archive.array(name, "f", len(names)) for name in ("lower", "upper"))
    columns = Columns(names, lower, upper, archive.array("integer", "b", len(names)), levels)
    require(0 < len(names) == len(levels) and (lower <= upper).all(), "list of columns")
    require(
        all((lower[f], upper[f]) == (0, len(levels[f]) - 1) for f in np.flatnonzero(columns.categorical)),
        "category list",
    )
    return columns
