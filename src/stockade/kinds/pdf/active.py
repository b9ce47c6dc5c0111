"""The default model of PDF files, which sees only their active content.

In public tables the malicious files are tiny and the benign ones long. A model of all columns therefore flags short
letters, and passes any attack that is padded. Size and object counts still tell the rows of such a table apart, so a
detector that is trained on one keeps its model of all columns for rows, and has this one beside it for files.
"""

from dataclasses import replace

import numpy as np

from stockade.core.errors import StockadeError
from stockade.kinds.base import FitDetector
from stockade.kinds.detector import Detector
from stockade.kinds.pdf.columns import ACTIVE_NAMES
from stockade.kinds.table.examples import TableExamples
from stockade.kinds.table.recipe import TableRecipe
from stockade.training.options import MIN_PER_CLASS, Training


def active_positions(examples: TableExamples) -> list[int]:
    """Those of the columns in use that count active content."""
    positions = {examples.table.position(name) for name in ACTIVE_NAMES}
    return [position for position in examples.used if position in positions]


def fit_on_active_content(examples: TableExamples, training: Training, fit: FitDetector) -> Detector[TableRecipe]:
    """A detector of the active columns alone, which never flags a file that has none."""
    names = examples.table.names
    active = active_positions(examples)
    others = [position for position in examples.used if position not in active]
    narrowed = replace(_without_inert_malicious(examples, active), unused=(*examples.unused, *others))
    if training.threat is not None:
        every_name = [names[position] for position in examples.used]
        training = replace(training, threat=training.threat.among(every_name, [names[own] for own in active]))
    detector = fit(narrowed, training)
    # Every file without active content is the same row, so one score settles them all.
    (inert_score,) = detector.decision_function({names[position]: [0] for position in active})
    if inert_score > 0:
        detector = detector.with_threshold(float(inert_score) + 1e-6)
    # Unrelated files share these few counts, so equal rows do not show that a file was trained on.
    return replace(detector, training_fingerprints=np.empty(0, np.uint64))


def _without_inert_malicious(examples: TableExamples, active: list[int]) -> TableExamples:
    """A malicious file without active content could teach only that having none is suspect."""
    inert = np.ones(len(examples), bool)
    for position in active:
        inert &= examples.table.numbers(position).values <= 0  # tables have -1 where their parser failed
    n_active = int((examples.malicious & ~inert).sum())
    if n_active < MIN_PER_CLASS:
        raise StockadeError(
            f"The default model of PDFs learns from active content, such as scripts, which only {n_active} malicious "
            f"{examples.unit}s have; add more, or learn from every column with --model hardened."
        )
    return examples.take(np.flatnonzero(~(examples.malicious & inert)))


def rates_on_rows(detector: Detector[TableRecipe], examples: TableExamples) -> str:
    """How the model of files does on labelled rows, since the figures of an audit are for the model of rows."""
    flagged = detector.scorer.scores(detector.recipe.encode_samples(examples.table)) > 0
    sides = {"malicious": examples.malicious, "benign": ~examples.malicious}
    rates = [f"{flagged[side].mean():.1%} of the {name} rows" for name, side in sides.items() if side.any()]
    return (
        "The figures are for table rows. PDF files are judged by their active content alone, and never by their size; "
        f"judged so, {' and '.join(rates)} are flagged."
    )
