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
    parser.add_argument("--threshold", type=float, metavar="T", help="cut the model's output here, in its own units")
    parser.add_argument("--evasions", metavar="FILE", help="write the edited rows or messages, for retraining")
    parser.add_argument("--report", metavar="FILE.html", help="also write an offline report")
    parser.add_argument("--json", action="store_true", help="print the whole record as JSON")
    group = parser.add_argument_group("the attacker")
    group.add_argument(
        "--attack",
        choices=("best", "gradient", "greedy", "query"),
        default="best",
        help="default: the best of all",
    )
    group.add_argument(
        "--gradient",
        choices=("averaged", "minimal", "maximal"),
        default="averaged",
        help="for --attack gradient on a bank",
    )
    group.add_argument(
        "--query-budget", type=whole_number, default=2000, metavar="N", help="for each sample (default: 2000)"
    )
    group.add_argument(
        "--time-limit",
        type=float,
        default=20.0,
        metavar="SECONDS",
        help="work for proofs and for cheaper edits to words, in seconds of a typical machine (default: 20)",
    )
    group = parser.add_argument_group("the gate", "Exit with status 1 if the model falls short.")
    group.add_argument(
        "--min-hardness",
        type=float,
        metavar="N",
        help="the proven median, under the strongest attack tried",
    )
    group.add_argument("--min-detection", type=share, metavar="SHARE", help="without an attack")
    group.add_argument("--max-fpr", type=share, metavar="SHARE", help="the false-positive rate")
    group.add_argument("--baseline", metavar="OLD_MODEL", help="no real regression from it, at equal false positives")


def run(options: argparse.Namespace) -> int:
    """Measure how many edits get malicious rows, messages or PDFs past a model."""
    from stockade.api.audit import audit

    result = audit(options.model_file, options.tables, **keywords(options))
    print(json.dumps(result.to_dict(), allow_nan=False) if options.json else result, flush=True)
    for failure in result.gate_failures:
        note(f"Gate failed: {failure}")
    return GATE_FAILED if result.gate_failures else 0
