"""Scan results as lines of text or JSON."""

import json
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from stockade.core.arrays import Array
from stockade.core.text import printable
from stockade.detector.verdicts import NumberedRows, Verdict, Verdicts
from stockade.report.wording import edits

if TYPE_CHECKING:
    from stockade.auditing.explanation import Explanation

FEW_ROWS = 16  # up to here, starting Arrow takes longer than it saves


def verdict_lines(batch: Verdicts, as_json: bool) -> bytes:
    """One line of text or of JSON for each input, in UTF-8."""
    if isinstance(batch.sources, NumberedRows) and batch.explanations is None and len(batch.scores) > FEW_ROWS:
        return _row_lines(batch.sources, batch.scores, as_json)
    return "".join(map(_json_line if as_json else _text_line, batch)).encode(errors="backslashreplace")


def _shown(scores: ArrayLike) -> Array:
    """Rounding up keeps the sign of a score, and so its verdict."""
    return np.ceil(np.multiply(scores, 1e4)) / 1e4 + 0.0


def _text_line(verdict: Verdict) -> str:
    parts = [verdict.source, verdict.verdict, verdict.reason or f"{_shown(verdict.score or 0):.10g}"]
    if verdict.explanation and not verdict.reason:
        reasons = (
            (text or f"{name}={'(missing)' if value is None else value}") + f" ({effect:+.2f})"
            for name, value, effect, text in verdict.explanation.reasons
        )
        parts += [", ".join(reasons), guarantee(verdict.explanation) or ""]
    return "\t".join(map(printable, parts)).rstrip("\t") + "\n"


def _json_line(verdict: Verdict) -> str:
    return json.dumps(verdict_record(verdict)) + "\n"


def verdict_record(verdict: Verdict) -> dict[str, Any]:
    """What `scan --json` prints for one input."""
    record: dict[str, Any] = {"source": verdict.source, "verdict": verdict.verdict, "score": verdict.score}
    if verdict.reason:
        record["reason"] = verdict.reason
    if verdict.explanation:
        needed = verdict.explanation.edits_needed
        record["reasons"] = [
            {key: value for key, value in reason._asdict().items() if key != "text" or value}
            for reason in verdict.explanation.reasons
        ]
        record |= {"edits_needed": None if needed == math.inf else needed, "guarantee": guarantee(verdict.explanation)}
    return record


def _row_lines(names: NumberedRows, scores: Array, as_json: bool) -> bytes:
    """The same lines, joined by Arrow: for table rows Python would take longer than the scan."""
    import pyarrow as pa
    import pyarrow.compute as pc

    numbers = pa.array(names.numbers).cast(pa.string())
    figures = pa.array(scores if as_json else _shown(scores)).cast(pa.string())
    verdicts = pa.array(["benign", "malicious"]).take(pa.array((scores > 0).view(np.int8)))
    if as_json:
        opening = f'{{"source": {json.dumps(names.source)[:-1]}:'
        parts = [opening, numbers, '", "verdict": "', verdicts, '", "score": ', figures, "}\n"]
    else:
        parts = [f"{printable(names.source)}:", numbers, "\t", verdicts, "\t", figures, "\n"]
    lines = pc.binary_join_element_wise(*parts, "")
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()].to_pybytes() if len(lines) else b""


def guarantee(explanation: "Explanation") -> str | None:
    """A lower bound in words. It says what cannot change a verdict, and never that anything can."""
    needed = explanation.edits_needed
    if needed is None:
        return None
    if math.isinf(needed):
        return "no allowed edits can change this"
    if explanation.is_cost:
        return f"edits that cost under {needed:g} in all cannot change this"
    if needed <= 1:
        return "no guarantee against even one edit"
    return f"no {'single edit' if needed == 2 else edits(needed - 1)} can change this"
