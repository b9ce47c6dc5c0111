"""A table detector in an archive."""

from typing import Any

import numpy as np

from stockade.core.archive import Archive
from stockade.core.columns import Columns
from stockade.core.errors import StockadeError
from stockade.core.threat import ThreatModel
from stockade.kinds.detector import Detector
from stockade.kinds.extractors import EXTRACTORS
from stockade.kinds.table.fitting import plain_recipe
from stockade.kinds.table.reading.labels import Labels, fold_label
from stockade.kinds.table.recipe import TableRecipe
from stockade.modelfile.estimators import ESTIMATORS, stored_threat
from stockade.modelfile.parts import get_columns, get_scorer, put_columns, require, texts
from stockade.scorers.banks import Bank


def put_recipe(archive: Archive, recipe: TableRecipe) -> None:
    put_columns(archive, recipe.columns)
    archive.metadata["unused"] = recipe.unused
    archive.arrays |= {
        "fill": recipe.fill,
        "average": recipe.average,
        "positions": recipe.positions,
        "knots": np.concatenate(recipe.knots, axis=1),
    }
    archive.arrays["knot_counts"] = np.array([knots.shape[1] for knots in recipe.knots])


def get_recipe(archive: Archive) -> TableRecipe:
    columns = get_columns(archive)
    count, unused = len(columns.names), tuple(map(int, archive.metadata["unused"]))
    counts, fill = archive.array("knot_counts", "i", count), archive.array("fill", "f", count)
    knots = tuple(np.split(archive.array("knots", "f", 2, counts.sum()), np.cumsum(counts)[:-1], axis=1))
    positions = archive.array("positions", "i", count)
    require(sorted([*positions.tolist(), *unused]) == list(range(count + len(unused))), "column order")
    require((counts >= 0).all() and ((columns.lower <= fill) & (fill <= columns.upper)).all(), "encoding")
    average = archive.array("average", "f", sum(len(levels) or 1 for levels in columns.levels))
    return TableRecipe(columns, fill, knots, average, positions, unused)


def get_detector(archive: Archive) -> Detector:
    metadata = archive.metadata
    if "estimator" in metadata:
        kind = ESTIMATORS[metadata["estimator"]][1]
        if not kind:
            raise StockadeError("it holds a feature selector, which gives no verdicts; save a classifier instead.")
        benign, malicious = metadata["classes"]
        if metadata["parameters"]["pos_label"] == benign:
            benign, malicious = malicious, benign
        columns = get_columns(archive)
        scorer = get_scorer(archive, len(columns.names))
        recipe, threat = plain_recipe(columns, _worst_values(scorer, columns)), stored_threat(archive)
        extractor = "table"
        labels = Labels("-1", (fold_label(malicious),), (fold_label(benign),))
    else:
        recipe, threat, stored = (
            get_recipe(archive),
            ThreatModel.from_toml(metadata["threat"]),
            metadata["labels"],
        )
        kind, column, extractor = texts([metadata["kind"], stored["column"], metadata["recipe"]])
        require(extractor in ("table", *EXTRACTORS), "recipe")
        labels = Labels(column, texts(stored["malicious"]), texts(stored["benign"]))
        scorer = get_scorer(archive, recipe.first[-1])
    require(scorer.n_columns == recipe.first[-1], "list of columns")
    require(labels.malicious and labels.benign, "list of labels")
    fingerprints = archive.array("training_fingerprints_", "u", None)
    return Detector(kind, scorer, recipe, threat, labels, fingerprints, extractor)


def _worst_values(scorer: Bank, columns: Columns) -> Any:
    """An estimator never saw a missing cell, so one takes the more suspicious end of its range."""
    middle = (columns.lower + columns.upper)[None] / 2
    return np.where(scorer.gradients(middle, np.ones((1, scorer.n_members)))[0] > 0, columns.upper, columns.lower)
