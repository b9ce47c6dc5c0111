"""stockade retrain"""

import argparse

from stockade.cli.options import whole_number

KEPT = 1


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the live model, which is replaced")
    parser.add_argument("--config", required=True, metavar="FILE", help="the server's settings, with a [retrain] table")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--dry-run", action="store_true", help="train and compare, but change no file")
    action.add_argument("--force", action="store_true", help="replace the model even if the new one is worse")
    parser.add_argument("--jobs", type=whole_number, metavar="N", help="cores to use (default: all)")


def run(options: argparse.Namespace) -> int:
    """Train a mail server's next model on its users' Maildirs, and put it in place if it is no worse.

    Exits 0 if the model was replaced, and 1 if it was kept, after saying why.
    """
    from stockade.api.retrain import retrain

    outcome = retrain(
        options.model, options.config, dry_run=options.dry_run, force=options.force, n_jobs=options.jobs or -1
    )
    print(f"{'Mistakes on':<30}{'messages':>10}{'live':>8}{'new':>8}")
    for row in outcome.mistakes:
        print(f"{row.mail + ' ' + row.category:<30}{row.n_messages:>10,}{row.live:>8,}{row.new:>8,}")
    for objection in outcome.objections:
        print(objection)
    if outcome.objections and not options.force:
        print("The live model stays.")
        return KEPT
    if options.dry_run:
        print("The new model would replace the live one.")
    else:
        print(f"The new model is in place, and the old one is {options.model}.previous.")
    return 0
