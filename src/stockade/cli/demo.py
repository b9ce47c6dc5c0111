"""stockade demo"""

import argparse

DIGITS = """\
Handwritten digits from scikit-learn: a 6 plays the malicious file and a 2 the benign one.
Each model learns from half of the images. An attacker who knows the model then changes as few of
the 64 pixels as possible in each unseen 6, until it passes as a 2.
"""
MEANING = """
"Edits" is the mean number of pixels changed, over the 6s that the model caught. More is better,
as long as accuracy holds. "Exact" is the share of images for which no shorter attack exists;
for the others the true figure may be lower. AREC votes at random, so an attacker may try again.

Against the plain SVM, AREC takes {arec:.1f} times the edits and the hardened model {hardened:.1f} times.
"""
MAIL = """\
Generated mail, made up from word lists: real mail is harder. A spammer who knows the model
pads each spam with its most trusted words. The capped model limits what padding can earn.
"""
NEXT = """
Next, on your own data:
  stockade train --malicious Junk --benign Inbox -o mail.stockade
  stockade train table.csv --label class -o model.stockade
  stockade scan model.stockade new.csv"""


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def run(options: argparse.Namespace) -> None:
    """Train and attack a few models on built-in data. Needs no files and no network."""
    from stockade.report.progress import showing_progress
    from stockade.report.terminal import aligned
    from stockade.report.wording import percent
    from stockade.workflows.demo import digit_audits, mail_audits

    print(DIGITS, flush=True)
    with showing_progress():
        audits = digit_audits()
    rows = [["Model", "Accuracy", "False positives", "Edits", "With 10 tries", "Exact"]]
    for name, audit in audits.items():
        means = [f"{found.mean_over_detected:.1f}" for found in (audit, audit.tries.get(10, audit))]
        rows.append(
            [
                name,
                percent(audit.accuracy),
                percent(audit.false_positive_rate),
                *means,
                f"{audit.exact.mean():.0%}",
            ]
        )
    plain, arec, hardened = (audit.mean_over_detected for audit in audits.values())
    print(aligned(rows))
    print(MEANING.format(arec=arec / plain, hardened=hardened / plain))
    print(MAIL, flush=True)
    rows = [["Model", "Accuracy", "False positives", "Spam caught", "After 10 words", "After 25", "Exact"]]
    for name, audit in mail_audits().items():
        shares = audit.accuracy, audit.false_positive_rate, *map(audit.detection_after, (0, 10, 25))
        rows.append([name, *map(percent, shares), f"{audit.exact.mean():.0%}"])
    print(aligned(rows))
    print(NEXT)
