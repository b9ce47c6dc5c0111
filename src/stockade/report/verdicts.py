"""Scan results as lines of text or JSON."""

import json
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stockade.core.text import printable
from stockade.report.wording import edits
from stockade.workflows.scan import Scanned

if TYPE_CHECKING:
    from stockade.evaluation.explanation import Explanation


def verdict_lines(scanned: Scanned, as_json: bool, explanations: "Sequence[Explanation] | None" = None) -> bytes:
    """One line for each row. The columns are joined by Arrow, since Python would take longer than the scan."""
    source, flagged = scanned.table.sources[0], scanned.scores > 0
    # Rounding up keeps the sign of a score, and so its verdict.
    scores = pa.array(scanned.scores if as_json else np.ceil(scanned.scores * 1e4) / 1e4 + 0.0).cast(pa.string())
    rows, verdicts = (
        pa.array(scanned.table.row).cast(pa.string()),
        pc.if_else(pa.array(flagged), "malicious", "benign"),
    )
    render = _json_explanation if as_json else _text_explanation
    extra = "" if explanations is None else pa.array(map(render, explanations), pa.string())
    if as_json:
        parts = (
            f'{{"source": {json.dumps(source)[:-1]}:',
            rows,
            '", "verdict": "',
            verdicts,
            '", "score": ',
            scores,
            extra,
            "}\n",
        )
    else:
        parts = f"{printable(source)}:", rows, "\t", verdicts, "\t", scores, extra, "\n"
    lines = pc.binary_join_element_wise(*parts, "")
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()].to_pybytes() if len(lines) else b""


def guarantee(edits_needed: float | None) -> str | None:
    if edits_needed is None:
        return None
    if math.isinf(edits_needed):
        return "no allowed edits can change this"
    if not edits_needed.is_integer():
        return f"edits that cost under {edits_needed:g} cannot change this"
    return f"no {edits(edits_needed - 1)} can change this" if edits_needed > 1 else "one edit can change this"


def _text_explanation(explanation: "Explanation") -> str:
    reasons = ", ".join(
        f"{name}={'(missing)' if value is None else value} ({effect:+.2f})"
        for name, value, effect in explanation.reasons
    )
    return "".join(
        f"\t{printable(part)}" for part in (reasons, guarantee(explanation.edits_needed)) if part is not None
    )


def _json_explanation(explanation: "Explanation") -> str:
    needed = explanation.edits_needed
    record = {
        "reasons": [reason._asdict() for reason in explanation.reasons],
        "edits_needed": None if needed == math.inf else needed,
        "guarantee": guarantee(needed),
    }
    return ", " + json.dumps(record)[1:-1]
