"""Random audits against brute force over each model's whole input space. It needs no data, but the test extra."""

import argparse
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from harness import heading, row

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from setups import THREATS_PER_MODEL, check_model

COUNTS = {
    "Malicious rows": "n_rows",
    "Exact": "n_exact",
    "Bounds above one edit": "n_claims",
    "False bounds": "n_false_bounds",
    "False evasions": "n_false_evasions",
    "Proofs that the audit dropped": "n_faults",
}


def audits(n_setups, first_seed):
    """An interrupt ends the run, and what was checked so far is still reported."""
    with suppress(KeyboardInterrupt):
        for seed in range(first_seed, first_seed + -(-n_setups // THREATS_PER_MODEL)):
            yield from [(seed, outcome) for outcome in check_model(seed)]


def main(n_setups, first_seed):
    by_model = defaultdict(list)
    failed = False
    for seed, outcome in audits(n_setups, first_seed):
        by_model[outcome.name].append(outcome)
        if outcome.n_false_bounds or outcome.n_false_evasions or outcome.n_faults:
            print(f"Seed {seed}: {outcome}", file=sys.stderr)
            failed = True
    heading("Random set-ups against brute force", "Model", "Set-ups", *COUNTS)
    everything = [outcome for outcomes in by_model.values() for outcome in outcomes]
    for name, outcomes in [*sorted(by_model.items()), ("All", everything)]:
        totals = [sum(getattr(outcome, count) for outcome in outcomes) for count in COUNTS.values()]
        row(name, *(f"{total:,}" for total in [len(outcomes), *totals]))
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--setups", type=int, default=10_000)
    parser.add_argument("--first-seed", type=int, default=1_000)
    given = parser.parse_args()
    sys.exit(main(given.setups, given.first_seed))
