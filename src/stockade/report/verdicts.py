"""Scan results as lines of text or JSON."""

import json
import math
from typing import Any

import numpy as np

from stockade.core.text import printable
from stockade.kinds.verdicts import Verdict
from stockade.report.wording import edits
from stockade.workflows.scan import ScannedRows


def verdict_lines(batch: ScannedRows | list[Verdict], as_json: bool) -> bytes:
    if isinstance(batch, ScannedRows) and batch.explanations is None:
        return _row_lines(batch, as_json)
    return "".join(map(_json_line if as_json else _text_line, batch)).encode(errors="backslashreplace")


def _shown(scores: Any) -> Any:
    """Rounding up keeps the sign of a score, and so its verdict."""
    return np.ceil(scores * 1e4) / 1e4 + 0.0


def _text_line(verdict: Verdict) -> str:
    parts = [verdict.source, verdict.verdict, verdict.reason or f"{_shown(verdict.score):.10g}"]
    if verdict.explanation and not verdict.reason:
        reasons = (
            f"{name}={'(missing)' if value is None else value} ({effect:+.2f})"
            for name, value, effect in verdict.explanation.reasons
        )
        parts += [", ".join(reasons), guarantee(verdict.explanation.edits_needed) or ""]
    return "\t".join(map(printable, parts)).rstrip("\t") + "\n"


def _json_line(verdict: Verdict) -> str:
    record: dict[str, Any] = {"source": verdict.source, "verdict": verdict.verdict, "score": verdict.score}
    if verdict.reason:
        record["reason"] = verdict.reason
    if verdict.explanation:
        needed = verdict.explanation.edits_needed
        record["reasons"] = [reason._asdict() for reason in verdict.explanation.reasons]
        record |= {"edits_needed": None if needed == math.inf else needed, "guarantee": guarantee(needed)}
    return json.dumps(record) + "\n"


def _row_lines(batch: ScannedRows, as_json: bool) -> bytes:
    """The same lines, joined by Arrow: for table rows Python would take longer than the scan."""
    import pyarrow as pa
    import pyarrow.compute as pc

    rows, scores = (
        pa.array(part).cast(pa.string()) for part in (batch.rows, batch.scores if as_json else _shown(batch.scores))
    )
    verdicts = pa.array(["benign", "malicious"]).take(pa.array((batch.scores > 0).view(np.int8)))
    if as_json:
        parts = [
            f'{{"source": {json.dumps(batch.source)[:-1]}:',
            rows,
            '", "verdict": "',
            verdicts,
            '", "score": ',
            scores,
            "}\n",
        ]
    else:
        parts = [f"{printable(batch.source)}:", rows, "\t", verdicts, "\t", scores, "\n"]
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
