"""stockade compare"""

import argparse
import json
from pathlib import Path

from stockade.cli.options import (
    KINDS,
    add_data_options,
    add_run_options,
    add_split_option,
    add_threat_option,
    base_plan,
    share,
    sources,
    whole_number,
)
from stockade.cli.output import note, show_notes
from stockade.core.errors import require_choice


def configure(parser: argparse.ArgumentParser) -> None:
    add_data_options(parser)
    parser.add_argument(
        "--models",
        nargs="+",
        choices=KINDS,
        metavar="MODEL",
        help=f"some of {', '.join(KINDS)} (default: all)",
    )
    parser.add_argument("--splits", type=whole_number, default=5, metavar="N", help="default: 5")
    parser.add_argument(
        "--fpr",
        type=share,
        default=0.01,
        metavar="SHARE",
        help="the shared false-positive rate (default: 0.01)",
    )
    parser.add_argument("--plot", metavar="FILE", help="draw accuracy against hardness in a .png, .svg or .pdf file")
    parser.add_argument("--json", action="store_true", help="print the figures of every split as JSON")
    add_split_option(parser)
    add_threat_option(parser)
    add_run_options(parser)


def run(options: argparse.Namespace) -> None:
    """Compare models on your data, on the same splits and at the same false-positive rate."""
    from stockade.core.files import check_output, replace_atomically
    from stockade.core.processes import cluster
    from stockade.report.comparison import comparison_record, comparison_text
    from stockade.report.progress import showing_progress
    from stockade.workflows.compare import compare

    if options.plot:
        require_choice("The plot's file ending", Path(options.plot).suffix.lower(), (".png", ".svg", ".pdf"))
        check_output(options.plot, [*sources(options).paths, options.threat])
    plan, data = base_plan(options), sources(options).for_training()
    note(data.describe())
    with cluster(options.scheduler), showing_progress():
        comparison = compare(data, plan, options.models, options.splits, options.fpr, options.split == "date")
    show_notes(data.notes)
    print(json.dumps(comparison_record(comparison)) if options.json else comparison_text(comparison))
    if options.plot:
        from stockade.report.plots import plot_comparison, rendered

        with replace_atomically(options.plot) as file:
            file.write(rendered(plot_comparison(comparison), Path(options.plot).suffix.lower()[1:]))
