"""stockade compare"""

import argparse
import json

from stockade.cli.options import (
    add_data_options,
    add_run_options,
    add_split_option,
    add_threat_option,
    keywords,
    share,
    whole_number,
)
from stockade.models.registry import model_names


def configure(parser: argparse.ArgumentParser) -> None:
    add_data_options(parser)
    parser.add_argument(
        "--models",
        nargs="+",
        choices=model_names(),
        metavar="MODEL",
        help=f"which to compare, among {', '.join(model_names())} (default: all that suit the data)",
    )
    parser.add_argument(
        "--splits", dest="n_splits", type=whole_number, metavar="N", help="how many random splits (default: 5)"
    )
    parser.add_argument(
        "--fpr",
        type=share,
        default=0.01,
        metavar="SHARE",
        help="the false-positive rate to which every model's threshold is moved (default: 0.01)",
    )
    parser.add_argument("--plot", metavar="FILE", help="draw accuracy against hardness in a .png, .svg or .pdf file")
    parser.add_argument("--json", action="store_true", help="print the figures of every split as JSON")
    add_split_option(parser)
    add_threat_option(parser)
    add_run_options(parser)


def run(options: argparse.Namespace) -> None:
    """Compare models on your data, on the same splits and at the same false-positive rate."""
    from stockade.api.compare import compare
    from stockade.report.progress import showing_progress

    with showing_progress():
        result = compare(*options.tables, **keywords(options))
    print(json.dumps(result.to_dict()) if options.json else result)
