"""The grid search for C and gamma that the instance-selection paper uses."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from stockade.core.arrays import Array, Matrix
from stockade.core.kernels import Kernel
from stockade.core.parallel.threads import thread_map
from stockade.core.progress import report_progress
from stockade.models.training_set import TrainingSet
from stockade.papers.svm.solver import solve_svm

C_GRID = 2.0 ** np.arange(-5, 16, 2)
GAMMA_GRID = 2.0 ** np.arange(-15, 4, 2)
MAX_ROWS = 2000
MAX_STEPS = 300_000  # a fit that needs more is scored as it stands


def tuned_settings(
    X: Matrix,
    malicious: Array,
    kernel: str,
    seed: int = 0,
    n_jobs: int = -1,
    weights: Array | None = None,
    groups: Array | None = None,
) -> dict[str, float]:
    """The most accurate settings in five folds on up to 2,000 distinct rows. Ties go to the smaller C and gamma."""
    weights = np.ones(len(malicious)) if weights is None else weights
    rows = TrainingSet.merged(X, malicious, weights, groups).sample(MAX_ROWS, seed)
    shares = rows.held_out_shares(5, seed)
    gammas = GAMMA_GRID[:1] if kernel == "linear" else GAMMA_GRID

    def correct_by_C(job: tuple[float, Array]) -> list[float]:
        gamma, share = job
        coefs = None
        correct = []
        for C in C_GRID:  # held-out rows have no penalty, so they are scored but not fitted
            penalties = C * rows.weights * (1 - share)
            fit = solve_svm(
                rows.X, rows.signs, penalties, Kernel(kernel, gamma), start=coefs, tol=1e-2, max_steps=MAX_STEPS
            )
            coefs = fit.coefs * C_GRID[1] / C_GRID[0]
            correct.append((rows.weights * share) @ ((fit.scores > 0) == (rows.signs > 0)))
        return correct

    jobs = [(gamma, share) for gamma in gammas for share in shares]
    results = []
    with thread_map(n_jobs) as run, warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        for result in run(correct_by_C, jobs):
            results.append(result)
            report_progress("Tuning", len(results), len(jobs))
    totals = np.reshape(results, (len(gammas), len(shares), -1)).sum(axis=1).T
    by_C, by_gamma = np.unravel_index(totals.round(6).argmax(), totals.shape)
    settings = {"C": float(C_GRID[by_C])}
    if kernel != "linear":
        settings["gamma"] = float(gammas[by_gamma])
    return settings
