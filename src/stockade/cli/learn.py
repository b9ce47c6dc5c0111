"""stockade learn"""

import argparse

from stockade.cli.output import note
from stockade.core.errors import StockadeError
from stockade.core.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="FOLDER", help="the folder of reports, which serve or filter is given as --learn"
    )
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
    parser.add_argument(
        "--user", metavar="NAME", help="whose reports these are (default: the admin's, which apply to everyone)"
    )


def run(options: argparse.Namespace) -> None:
    """Report mail as spam or ham, or withdraw reports. With only the folder, count each user's reports.

    A report applies at once, in every serve and filter that has the folder: to one user's mail with --user, and
    otherwise to everyone's.
    """
    from stockade.formats.documents.finding import read_documents
    from stockade.server.reports.corrections import Corrections

    reported = options.spam or options.ham
    if options.user is not None and not (reported or options.forget):
        raise StockadeError("--user goes with --spam, --ham or --forget; to withdraw all, use --forget-user.")
    corrections = Corrections(options.folder) if reported else Corrections.existing(options.folder)
    corrections.prepare()
    if reported:
        label = "spam" if options.spam else "ham"
        n_reported = 0
        for document in read_documents(reported):
            if document.problem or not document.content.strip():
                note(f"Note: left out {document.source}: {document.problem or 'it is empty'}.")
                continue
            corrections.report(document.content, label, options.user)
            n_reported += 1
        if not n_reported:
            raise StockadeError("There is no message to report; give messages, mailboxes or folders of them.")
        print(f"Reported as {label}: {n_reported:,}")
    elif options.forget:
        withdrawn = (
            corrections.withdraw(document.content, options.user) for document in read_documents(options.forget)
        )
        print(f"Withdrawn: {sum(withdrawn):,}")
    elif options.forget_user is not None:
        print(f"Withdrawn: {corrections.withdraw_user(options.forget_user):,}")
    elif index := corrections.index():
        for user, label, count in index.tally():
            print(f"{'(admin)' if user is None else printable(user)}\t{label}\t{count}")
