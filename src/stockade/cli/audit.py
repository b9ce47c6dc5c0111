"""stockade audit"""

import argparse
import json

from stockade.cli.options import (
    add_data_options,
    add_threat_option,
    add_worker_options,
    keywords,
    share,
    whole_number,
)
from stockade.cli.output import note

GATE_FAILED = 1


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model_file", metavar="MODEL", help="a model file of Stockade, LightGBM, XGBoost, CatBoost or ONNX"
    )
    add_data_options(parser, training=False)
    add_worker_options(parser)
    add_threat_option(parser)
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="T",
        help="flag what the model scores above T, in its own units (default: its own threshold)",
    )
    parser.add_argument(
        "--evasions", metavar="PATH", help="write the edited rows or messages to this file, or PDFs to this new folder"
    )
    parser.add_argument("--report", metavar="FILE.html", help="also write a report, as one HTML file")
    parser.add_argument("--json", action="store_true", help="print the whole record as JSON")
    group = parser.add_argument_group("the attacker")
    group.add_argument(
        "--attack",
        choices=("best", "gradient", "greedy", "query"),
        default="best",
        help="best, the default, runs every attack that suits the model. The others run alone: gradient is the "
        "AREC paper's, greedy takes the most useful edit at each step, and query sees only verdicts",
    )
    group.add_argument(
        "--gradient",
        choices=("averaged", "minimal", "maximal"),
        default="averaged",
        help="which of an AREC model's gradients --attack gradient follows (default: averaged)",
    )
    group.add_argument(
        "--query-budget",
        type=whole_number,
        default=2000,
        metavar="N",
        help="the most trials on one text or message, or on one row when only verdicts are seen (default: 2000)",
    )
    group.add_argument(
        "--time-limit",
        type=float,
        default=20.0,
        metavar="SECONDS",
        help="how much work to spend on proofs and on finding cheaper edits to words, in seconds of a typical "
        "machine; no clock is read, so the result is the same everywhere (default: 20)",
    )
    group = parser.add_argument_group("the gate", "Exit with status 1 if the model falls short.")
    group.add_argument(
        "--min-hardness",
        type=float,
        metavar="N",
        help="the median malicious sample must provably need this many edits, under the strongest attack tried",
    )
    group.add_argument(
        "--min-detection",
        type=share,
        metavar="SHARE",
        help="the model must catch this share of the malicious samples, before any edit",
    )
    group.add_argument(
        "--max-fpr", type=share, metavar="SHARE", help="it may flag at most this share of the benign samples"
    )
    group.add_argument(
        "--baseline",
        metavar="OLD_MODEL",
        help="it must be no worse than this model, beyond chance, at the same false-positive rate",
    )


def run(options: argparse.Namespace) -> int:
    """Measure how many edits get malicious rows, messages or PDFs past a model."""
    from stockade.api.audit import audit

    result = audit(options.model_file, options.tables, **keywords(options))
    print(json.dumps(result.to_dict(), allow_nan=False) if options.json else result, flush=True)
    if result.origin == "detector" and 0 < (options.threshold or 0) < 1:
        note(
            f"Note: This model's threshold was moved from its own, a score of 0, to {options.threshold:g}. "
            "Its scores are not probabilities; to audit it as it was saved, leave out --threshold."
        )
    for failure in result.gate_failures:
        note(f"Gate failed: {failure}")
    return GATE_FAILED if result.gate_failures else 0
