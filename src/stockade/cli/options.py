"""Options that several commands share."""

import argparse
from typing import Any

from stockade.detector.registry import KINDS

DEFAULT_HOLDOUT = 0.2
# What the parser and the printing keep to themselves. Every other option is a keyword of the Python function.
_NOT_KEYWORDS = {"run", "root", "command", "failure_status", "version", "json", "tables", "inputs", "model_file"}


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
        help="whether a table's first row holds the names of its columns (default: told from the rows)",
    )


def add_table_options(parser: argparse.ArgumentParser, *, learns: bool = True) -> None:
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
        metavar="VALUE",
        help="a label that means malicious; may be repeated. All others are benign, unless --negative is given too",
    )
    group.add_argument(
        "--negative",
        action="append",
        metavar="VALUE",
        help="a label that means benign; may be repeated. All others are malicious, unless --positive is given too",
    )
    group.add_argument(
        "--ignore",
        action="append",
        metavar="COLUMN",
        help="a column not to learn from; may be repeated",
    )
    add_header_option(group)
    if learns:
        group.add_argument(
            "--text",
            action="append",
            metavar="COLUMN",
            help="learn this column as text or URLs (default: the columns that look like text)",
        )


def add_data_options(parser: argparse.ArgumentParser, *, training: bool = True) -> None:
    add_table_options(parser, learns=training)
    group = parser.add_argument_group(
        "mail and PDFs",
        "PATH is a message, an mbox, a Maildir, a PDF, a folder, or -. "
        "In a Gmail Takeout mbox, PATH#Spam chooses a label and PATH#-Spam leaves it out.",
    )
    for name, meaning in (("malicious", "spam, phishing or malicious PDFs"), ("benign", "wanted mail or benign PDFs")):
        group.add_argument(f"--{name}", nargs="+", action="extend", metavar="PATH", help=meaning)
    if training:
        group.add_argument("--recipe", choices=KINDS, help="the kind of input (default: told from the files)")


def add_mail_server_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the model file")
    parser.add_argument("--config", metavar="FILE", help="the server's settings, in TOML; see deploy/stockade.toml")


def add_measuring_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--test",
        action="append",
        metavar="PATH",
        help="measure the model on this table, and hold out no training rows; may be repeated",
    )
    parser.add_argument(
        "--holdout",
        type=share,
        metavar="SHARE",
        help="the share of the data that is kept out of training, to measure on (default: 0.2, or 0 with --test)",
    )


def add_split_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--split",
        choices=("random", "date"),
        default="random",
        help="hold out a random part of the data, or the latest part (default: random)",
    )
    parser.add_argument(
        "--date", metavar="COLUMN", help="the column that --split date goes by (default: the one with dates)"
    )
    parser.add_argument(
        "--group",
        metavar="COLUMN",
        help="keep rows with the same value here, such as a campaign, on one side of every split",
    )
    parser.add_argument("--weight", metavar="COLUMN", help="a column that says how many rows each row counts as")


def count_or_share(text: str) -> int | float:
    return int(text) if text.isdecimal() else share(text)


def add_keep_option(parser: argparse.ArgumentParser | argparse._ArgumentGroup) -> None:
    parser.add_argument(
        "--keep", type=count_or_share, metavar="N", help="how many rows to keep, or a share such as 10%%"
    )


def add_threat_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threat", metavar="FILE", help="a threat file: what the attacker may change, in TOML")


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seed",
        dest="random_state",
        type=whole_number,
        metavar="N",
        help="makes a run repeatable; for arec it also fixes the key that draws voters, which is otherwise secret",
    )
    add_worker_options(parser)


def add_worker_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--jobs", dest="n_jobs", type=whole_number, metavar="N", help="cores to use (default: all)")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")


def keywords(options: argparse.Namespace) -> dict[str, Any]:
    """The options that were given, as the Python function takes them."""
    given = {name: value for name, value in vars(options).items() if value is not None and name not in _NOT_KEYWORDS}
    if given.get("n_jobs") == 0:
        given["n_jobs"] = -1
    return given
