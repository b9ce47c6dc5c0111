"""stockade demo"""

import argparse
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stockade.auditing.record import Audit

TITLES = {"tiered": "Stockade's default", "lightgbm": "LightGBM"}
DIGITS = """\
Handwritten digits from scikit-learn: 5 to 9 play the malicious files, and 0 to 4 the benign ones.
Each model learns from 70% of the images, and is set to flag at most 1% of the other benign ones.
An attacker who knows the model then changes as few of the 64 pixels as possible to get an image past it.
"""
MEANING = """
An edit changes one pixel to any shade. "Exact" is the share of images for which no shorter attack
exists; for the others, the true figures may be lower.

After two edits, Stockade's default still catches {ours:.0%} and LightGBM {theirs:.0%}.
"""
MAIL = """\
Generated mail, made up from word lists: real mail is harder. A spammer who knows the model
pads each spam with its most trusted words.
"""
NEXT = """
Next, on your own data:
  stockade train --malicious Junk --benign Inbox -o mail.stockade
  stockade train table.csv --label class -o model.stockade
  stockade scan model.stockade new.csv"""


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def run(options: argparse.Namespace) -> None:
    """Train and attack two models on built-in data. Needs no files and no network."""
    from stockade.api.demo import digit_audits, mail_audits
    from stockade.core.parallel.processes import collect_garbage_seldom
    from stockade.report.progress import showing_progress

    collect_garbage_seldom()
    with showing_progress():
        print(DIGITS, flush=True)
        audits = digit_audits(list(TITLES))
        print(_table(audits, (1, 2, 5), "edit"))
        print(MEANING.format(ours=audits["tiered"].detection_after(2), theirs=audits["lightgbm"].detection_after(2)))
        print(MAIL, flush=True)
        print(_table(mail_audits(list(TITLES)), (10, 25), "word"))
    print(NEXT)


def _table(audits: "Mapping[str, Audit]", budgets: Sequence[int], edit: str) -> str:
    from stockade.report.terminal import aligned
    from stockade.report.wording import percent

    afters = [f"After {count} {edit}" if count == 1 else f"After {count} {edit}s" for count in budgets]
    rows = [["Model", "Accuracy", "False positives", "Caught", *afters, "Exact"]]
    for model, audit in audits.items():
        shares = [audit.accuracy, audit.false_positive_rate, *map(audit.detection_after, (0, *budgets))]
        rows.append([TITLES[model], *map(percent, shares), f"{audit.exact.mean():.0%}"])
    return aligned(rows)
