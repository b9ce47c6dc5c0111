"""Fitting one SVM for each of a list of feature subsets."""

from collections.abc import Sequence

import numpy as np

from stockade.core.arrays import Array
from stockade.core.kernels import Kernel
from stockade.core.parallel.threads import thread_map
from stockade.core.progress import report_progress
from stockade.models.banks.scorer import Bank, KernelScorer, LinearScorer
from stockade.models.training_set import Task
from stockade.papers.svm.solver import solve_svm

N_CHAINS = 8  # fixed, so that the thread count cannot change a warm start


def fit_bank(task: Task, subsets: Sequence[Array], kernel: Kernel, C: float, n_jobs: int | None) -> Bank:
    """Each fit starts from the one before it in its chain."""
    rows = task.rows
    linear = kernel.name == "linear"
    uses = np.zeros((len(subsets), len(task.scale)), bool)
    for member, features in enumerate(subsets):
        uses[member, task.limits.columns_of(features)] = True
    bias = np.empty(len(subsets))
    fitted = np.zeros((len(subsets), len(task.scale) if linear else len(rows)))
    starts: dict[int, Array] = {}

    def fit(job: tuple[int, int]) -> None:
        chain, member = job
        X = rows.X[:, np.flatnonzero(uses[member])]
        solution = solve_svm(X, rows.signs, C * rows.weights, kernel, start=starts.get(chain))
        starts[chain] = solution.coefs
        bias[member] = solution.bias
        fitted[member] = (rows.X.T @ solution.coefs) * uses[member] if linear else solution.coefs

    chains = np.array_split(np.arange(len(subsets)), N_CHAINS)
    with thread_map(n_jobs) as run:
        for turn in range(len(chains[0])):
            jobs = [(chain, members[turn]) for chain, members in enumerate(chains) if turn < len(members)]
            list(run(fit, jobs))
            report_progress("Fitting the SVMs", turn + 1, len(chains[0]))
    if linear:
        return LinearScorer(weights=fitted * task.scale, bias=bias)
    support = np.flatnonzero(fitted.any(axis=0))
    return KernelScorer(
        kernel=kernel,
        vectors=rows.X[support],
        coefs=fitted[:, support],
        uses=uses,
        scale=task.scale,
        bias=bias,
    )
