"""Whether an audited model is good enough to ship."""

from stockade.auditing.record import Audit


def shortfalls(
    audit: Audit, min_hardness: float | None, min_detection: float | None, max_fpr: float | None
) -> list[str]:
    """One sentence for each bar that is missed. What was not measured or not proven does not pass."""
    missed = []
    if min_hardness is not None and not audit.proven_median >= min_hardness:
        found = f" (the best attacks found took {audit.median_hardness:g})" * (
            audit.median_hardness > audit.proven_median
        )
        missed.append(f"the proven median hardness is {audit.proven_median:g}{found}, below {min_hardness:g}.")
    if min_detection is not None and audit.detection_rate < min_detection:
        missed.append(f"detection is {audit.detection_rate:.2%}, below {min_detection:.2%}.")
    if max_fpr is not None and not audit.n_benign:
        missed.append("there are no benign examples to measure false positives on.")
    elif max_fpr is not None and audit.false_positive_rate > max_fpr:
        missed.append(f"false positives are {audit.false_positive_rate:.2%}, above {max_fpr:.2%}.")
    return missed
