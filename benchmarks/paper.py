"""The AREC paper's experiments: its tables as Markdown, and its figures as PNG files in --figures."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from corpora import contagio_keywords, mnist, pu3
from harness import heading, options, row, spread
from matplotlib.figure import Figure
from scipy.stats import hypergeom
from sklearn.svm import SVC

from stockade import ARECClassifier, RandomSubspaceSVC, audit, surrogate_attacks
from stockade.papers.arec.selector import SelectedFeaturesSVC

DATA = {"PU3": pu3, "PDF": contagio_keywords, "MNIST": mnist}
KERNELS = {"linear": {"C": 1}, "rbf": {"C": 100, "gamma": 0.01}}
MODELS = {"SVM": SVC, "AFS": SelectedFeaturesSVC, "RSE": RandomSubspaceSVC, "AREC": ARECClassifier}
# The paper's Tables 2 and 3, in the order of MODELS: linear, then RBF.
PAPER_EDITS = {
    "PU3": [4.08, 4.41, 5.21, 5.43, 4.33, 4.83, 5.31, 5.64],
    "PDF": [5.61, 9.60, 6.48, 12.01, 6.44, 10.44, 6.88, 13.95],
    "MNIST": [10.44, 8.00, 11.17, 11.28, 21.48, 14.87, 18.76, 20.96],
}
PAPER_ACCURACY = {
    "PU3": [94.40, 93.95, 95.65, 94.47, 94.48, 94.10, 95.99, 94.99],
    "PDF": ["-"] * 8,
    "MNIST": [97.29, 96.98, 97.46, 97.33, 99.10, 97.63, 98.74, 98.00],
}
ATTACKED_ROWS = 100  # as the paper has for MNIST
FALSE_POSITIVES = np.geomspace(0.001, 1, 60)
VOTERS = (1, 3, 5, 9, 15, 25)


def attacked(X, y, seed):
    """A sample of the malicious rows, and one benign row to keep both labels in view."""
    rows = np.r_[np.random.default_rng(seed).permutation(np.flatnonzero(y))[:ATTACKED_ROWS], y.argmin()]
    return X[rows], y[rows]


def white_box(model, test, seed, curves, key):
    X, y = test
    scores = model.detection_chance(X) if isinstance(model, ARECClassifier) else model.decision_function(X)
    curves["roc"][key].append(
        [(scores[y == 1] > cut).mean() for cut in np.quantile(scores[y == 0], 1 - FALSE_POSITIVES)]
    )
    literal = audit(model, *attacked(X, y, seed), attack="gradient", tries=(1,), max_edits=X.shape[1], progress=False)
    best = audit(model, *attacked(X, y, seed), time_limit=0, progress=False)
    retries = [best.tries.get(tries, best).mean_over_detected for tries in (10, 100)]
    return (
        model.score(X, y),
        model.predict(X[y == 0]).mean(),
        literal.mean_over_detected,
        best.mean_over_detected,
        best.exact.mean(),
        *retries,
    )


def bank_curves(model, train, test, curves, key):
    """Accuracy of one SVM by subset size, and the vote's expected accuracy by number of voters."""
    order = model.feature_order_
    (X, y) = test
    sizes = np.linspace(0.025, 1, 14) * len(order)
    svm = SVC(kernel=model.kernel, **KERNELS[model.kernel])
    curves["size"][key].append(
        [svm.fit(train[0][:, order[: int(k)]], train[1]).score(X[:, order[: int(k)]], y) for k in sizes]
    )
    right = ((model.scorer_.member_scores(X) > 0) == y[:, None]).sum(axis=1)
    curves["voters"][key].append([hypergeom.sf(m // 2, model.scorer_.n_members, right, m).mean() for m in VOTERS])


def black_box(model, parts, seed, shares, curves, key):
    gradients = ("averaged", "minimal", "maximal") if isinstance(model, ARECClassifier) else ("averaged",)
    for scenario, known in {"subset": parts[0], "separate": parts[1]}.items():
        outcomes = surrogate_attacks(
            model, *known, *attacked(*parts[2], seed), shares=shares, gradients=gradients, random_state=seed
        )
        for gradient in gradients:
            mine = [outcome for outcome in outcomes if outcome.gradient == gradient]
            name = (*key[:2], key[2] + f", {gradient}" * (gradient != "averaged"))
            # The paper's attacker goes on until no feature is left, so a failure counts as editing them all.
            capped = [np.minimum(o.audit.hardness[o.audit.hardness > 0], o.audit.most_edits).mean() for o in mine]
            curves[f"edits, {scenario}"][name].append(capped)
            curves[f"correlation, {scenario}"][name].append([outcome.correlation for outcome in mine])


def draw(path, curves, panels, data_names):
    """One row for each data set and one column for each panel and kernel; bands are one standard deviation."""
    columns = [(kernel, *panel) for panel in panels for kernel in KERNELS]
    figure = Figure(figsize=(3.3 * len(columns), 2.6 * len(data_names)), layout="constrained")
    for axes, data in zip(figure.subplots(len(data_names), len(columns), squeeze=False), data_names, strict=True):
        for ax, (kernel, name, x, xlabel) in zip(axes, columns, strict=True):
            for (*where, label), runs in curves[name].items():
                if where == [data, kernel]:
                    mean = np.nanmean(runs, axis=0)
                    deviation = np.nanstd(runs, axis=0)
                    (line,) = ax.plot(x, mean, "--" if "," in label else "-", label=label)
                    ax.fill_between(
                        x, mean - deviation, mean + deviation, color=line.get_color(), alpha=0.12, linewidth=0
                    )
            ylabel = {"roc": "detection", "size": "accuracy", "voters": "accuracy"}.get(name, name)
            ax.set(title=f"{data}, {kernel}", xlabel=xlabel, ylabel=ylabel, xscale="log" if name == "roc" else "linear")
            if name.startswith("edits"):
                ax.set_yscale("log")
    figure.axes[0].legend(fontsize=7)
    figure.savefig(path, dpi=80)


def main(given):
    curves = defaultdict(lambda: defaultdict(list))
    shares = [float(share) for share in given.shares.split(",")]
    columns = "Accuracy %", "Paper", "FP %", "Algorithm 3", "Paper", "Best attack", "Exact %", "10 tries", "100 tries"
    heading(f"White box, two-way; mean edits over detected rows, {given.runs} runs", "Data", "Model", *columns)
    for data in given.only:
        for index, (kernel, name) in enumerate((kernel, name) for kernel in KERNELS for name in MODELS):
            results = []
            key = (data, kernel, name)
            for seed in range(given.runs):
                parts = DATA[data](given.data, seed)
                model = MODELS[name](kernel=kernel, random_state=seed, **KERNELS[kernel]).fit(*parts[0])
                results.append(white_box(model, parts[2], seed, curves, key))
                if name == "AREC":
                    bank_curves(model, parts[0], parts[2], curves, key)
                if seed < given.surrogate_runs:
                    black_box(model, parts, seed, shares, curves, key)
            accuracy, false_positives, literal, best, exact, *retries = np.transpose(results)
            clean = spread(accuracy, 1, 100), PAPER_ACCURACY[data][index], f"{100 * false_positives.mean():.1f}"
            stronger = (
                spread(best, 1),
                f"{100 * exact.mean():.0f}",
                *(spread(tries, 1) if name == "AREC" else "" for tries in retries),
            )
            row(data, f"{name}, {kernel}", *clean, spread(literal, 1), PAPER_EDITS[data][index], *stronger)
    given.figures.mkdir(parents=True, exist_ok=True)
    known = "share of rows known"
    for file, panels in {
        "roc": [("roc", FALSE_POSITIVES, "false positives")],
        "bank": [("size", np.linspace(0.025, 1, 14), "share of features"), ("voters", VOTERS, "voters, m")],
        "knowledge": [("edits, subset", shares, known), ("edits, separate", shares, known)],
        "correlation": [("correlation, subset", shares, known), ("correlation, separate", shares, known)],
    }.items():
        draw(given.figures / f"paper-{file}.png", curves, panels, given.only)


if __name__ == "__main__":
    main(options(__doc__, tuple(DATA), runs=5, surrogate_runs=2, shares="0.1,0.3,0.6,1", figures=Path("docs/images")))
