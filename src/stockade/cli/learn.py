"""stockade learn"""

import argparse
from pathlib import Path

from stockade.cli.output import note
from stockade.core.errors import StockadeError
from stockade.core.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", help="the one that serve or filter has as --learn")
    action = parser.add_mutually_exclusive_group()
    for option, purpose in (
        ("spam", "report as spam"),
        ("ham", "report as ham"),
        ("forget", "withdraw the reports of"),
    ):
        action.add_argument(
            f"--{option}",
            nargs="+",
            action="extend",
            metavar="INPUT",
            help=f"{purpose} these messages, mailboxes or folders, or - for standard input",
        )
    action.add_argument("--forget-user", metavar="NAME", help="withdraw every report by this user")
    parser.add_argument("--user", metavar="NAME", help="who makes the report")


def run(options: argparse.Namespace) -> None:
    """Report mail as spam or ham, or withdraw reports. With only the folder, count each user's reports.

    A report applies at once to the message and its near copies, in every serve and filter that has the folder.
    """
    from stockade.formats.documents.finding import read_documents
    from stockade.server.reports.corrections import Corrections

    reported = options.spam or options.ham
    if options.user is not None and not reported:
        raise StockadeError("--user goes with --spam or --ham; to withdraw a user's reports, use --forget-user.")
    if not reported and not Path(options.folder, "spam").is_dir():
        raise StockadeError(f"{options.folder} holds no reports; name the folder that serve has as --learn.")
    corrections = Corrections(options.folder)
    corrections.prepare()
    if reported:
        label = "spam" if options.spam else "ham"
        n_reported = 0
        for document in read_documents(reported):
            if document.problem or not document.content.strip():
                note(f"Note: left out {document.source}: {document.problem or 'it is empty'}.")
                continue
            corrections.report(document.content, label, printable(options.user or ""))
            n_reported += 1
        if not n_reported:
            raise StockadeError("There is no message to report; give messages, mailboxes or folders of them.")
        print(f"Reported as {label}: {n_reported:,}")
    elif options.forget:
        withdrawn = (corrections.withdraw(document.content) for document in read_documents(options.forget))
        print(f"Withdrawn: {sum(withdrawn):,}")
    elif options.forget_user is not None:
        print(f"Withdrawn: {corrections.withdraw_user(options.forget_user):,}")
    else:
        for user, label, count in corrections.tally():
            print(f"{printable(user)}\t{label}\t{count}")
