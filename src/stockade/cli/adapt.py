"""stockade adapt"""

import argparse

from stockade.cli.options import add_header_option, keywords, share, whole_number
from stockade.core.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model_file", metavar="MODEL", help="a tiered model of table rows")
    parser.add_argument(
        "tables", nargs="+", metavar="TRAINING", help="the labelled table that the model was trained on, or several"
    )
    parser.add_argument("local", metavar="LOCAL", help="a table of about 1,000 or more of your own rows, unlabelled")
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help="the model file to write")
    parser.add_argument(
        "--answers",
        metavar="FILE",
        help="write the rows to be labelled to this CSV file, and read your answers from it on the next run",
    )
    parser.add_argument(
        "--max-fpr",
        type=share,
        metavar="RATE",
        help="the false-positive rate to aim at on your rows (default: the one that the model was trained for)",
    )
    group = parser.add_argument_group("the training table", "By default its labels are read as they were in training.")
    group.add_argument("--label", metavar="COLUMN", help="the column that says which rows are malicious")
    group.add_argument("--positive", action="append", metavar="VALUE", help="a label that means malicious")
    group.add_argument("--negative", action="append", metavar="VALUE", help="a label that means benign")
    add_header_option(group)
    parser.add_argument("--seed", dest="random_state", type=whole_number, metavar="N", help="makes a run repeatable")
    parser.add_argument("--jobs", dest="n_jobs", type=whole_number, metavar="N", help="cores to use (default: all)")


def run(options: argparse.Namespace) -> None:
    """Fit a table model to your own site's rows. It asks you to label at most 30 of them."""
    from stockade.api.adapt import adapt
    from stockade.core.files import check_output
    from stockade.detector.file.store import load_detector
    from stockade.kinds.table.adapting import adaptable_recipe, read_local_rows
    from stockade.report.questions import FileQuestions, TerminalQuestions, UnansweredError

    given = keywords(options)
    answers = given.pop("answers", None)
    inputs = [options.model_file, *options.tables, given.pop("local")]
    check_output(options.output, [*inputs, answers])
    if answers is not None:
        check_output(answers, inputs)
    detector = load_detector(options.model_file)
    recipe = adaptable_recipe(detector)
    local = read_local_rows(recipe, options.local, options.header)
    ask = TerminalQuestions(local, recipe.labels) if answers is None else FileQuestions(local, recipe.labels, answers)
    try:
        adapt(detector, options.tables, local, ask, **given)
    except UnansweredError as waiting:
        print(printable(f"No model is saved yet. {waiting}"))
    else:
        print(f"Saved {printable(options.output)}.")
