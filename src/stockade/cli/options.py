"""Options that several commands share."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stockade.core.threat import ThreatModel
    from stockade.workflows.dataset import TableOptions
    from stockade.workflows.plan import Plan
    from stockade.workflows.sources import Sources

KINDS = ("hardened", "capped", "arec", "afs", "rse", "svm")


def share(text: str) -> float:
    """A share such as 0.01 or 1%."""
    value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not a share; write it as 0.01 or as 1%")
    return value


def whole_number(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**31:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from 0 to {2**31 - 1}")
    return int(text)


def add_header_option(parser: argparse.ArgumentParser | argparse._ArgumentGroup) -> None:
    parser.add_argument(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether tables start with names (default: judge by the rows)",
    )


def add_table_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "tables",
        nargs="*",
        metavar="TABLE",
        help="table files with the same columns, or - for standard input",
    )
    group = parser.add_argument_group("tables", "COLUMN is a name or a position: 0 is the first, -1 the last.")
    group.add_argument("--label", metavar="COLUMN", help="the column that says which rows are malicious")
    group.add_argument(
        "--positive",
        action="append",
        default=[],
        metavar="VALUE",
        help="a malicious label; the others are benign",
    )
    group.add_argument(
        "--negative",
        action="append",
        default=[],
        metavar="VALUE",
        help="a benign label; the others are malicious",
    )
    group.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="COLUMN",
        help="a column not to learn from; may be repeated",
    )
    add_header_option(group)


def add_data_options(parser: argparse.ArgumentParser, *, training: bool = True) -> None:
    add_table_options(parser)
    group = parser.add_argument_group("mail and PDFs", "PATH is a message, an mbox, a Maildir, a PDF, a folder, or -.")
    for name in ("malicious", "benign"):
        group.add_argument(f"--{name}", nargs="+", action="extend", default=[], metavar="PATH")
    if training:
        group.add_argument(
            "--recipe", choices=("mail", "phishing", "pdf"), help="the features (default: mail or pdf, by the files)"
        )


def add_mail_server_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--config", metavar="FILE", help="a TOML file with the threshold and the allow and deny lists")


def add_split_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--split", choices=("random", "date"), default="random", help="date holds out the latest mail")


def count_or_share(text: str) -> int | float:
    return int(text) if text.isdecimal() else share(text)


def add_keep_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keep", type=count_or_share, metavar="N", help="how many rows to keep, or a share such as 10%%"
    )


def add_threat_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threat", metavar="FILE", help="a TOML file of what the attacker may do")


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seed", type=whole_number, metavar="N", help="seeds the splits, and a vote's otherwise secret key"
    )
    add_worker_options(parser)


def add_worker_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--jobs", type=whole_number, metavar="N", help="cores to use (default: all)")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")


def table_options(options: argparse.Namespace) -> "TableOptions":
    from stockade.workflows.dataset import TableOptions

    return TableOptions(options.label, options.positive, options.negative, options.ignore, options.header)


def sources(options: argparse.Namespace) -> "Sources":
    from stockade.workflows.sources import Sources

    recipe = getattr(options, "recipe", None)
    return Sources(
        options.tables, table_options(options), options.malicious, options.benign, recipe, options.jobs or -1
    )


def threat_model(options: argparse.Namespace) -> "ThreatModel | None":
    from stockade.core.threat import ThreatModel

    return ThreatModel.read(options.threat) if options.threat else None


def base_plan(options: argparse.Namespace) -> "Plan":
    from stockade.workflows.plan import Plan

    return Plan(threat=threat_model(options), seed=options.seed, n_jobs=options.jobs or -1)
