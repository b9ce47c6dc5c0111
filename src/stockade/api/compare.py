"""`stockade.compare`, which the command of that name calls too."""

from collections.abc import Sequence
from pathlib import Path

from stockade.api import comparing
from stockade.api.arguments import splits_by_date, threat_model
from stockade.core.errors import StockadeError, require_choice
from stockade.core.files import PathLike, check_output
from stockade.core.notes import audience
from stockade.core.options import record_from
from stockade.core.parallel.processes import cluster
from stockade.core.threats.model import ThreatModel
from stockade.detector.registry import read_training
from stockade.detector.sources import Sources, paths_among
from stockade.detector.training import Training
from stockade.report.comparison import ComparisonResult

DEFAULT_SPLITS = 5


def compare(
    *tables: object,
    label: str | int | None = None,
    positive: object = None,
    negative: object = None,
    ignore: str | int | Sequence[str | int] = (),
    header: bool | None = None,
    text: str | int | Sequence[str | int] = (),
    date: str | int | None = None,
    group: str | int | None = None,
    weight: str | int | None = None,
    malicious: object = (),
    benign: object = (),
    recipe: str | None = None,
    models: str | Sequence[str] | None = None,
    threat: ThreatModel | PathLike | None = None,
    n_splits: int | None = None,
    split: str = "random",
    fpr: float = 0.01,
    plot: PathLike | None = None,
    random_state: int | None = None,
    n_jobs: int = -1,
    scheduler: object = None,
) -> ComparisonResult:
    """Train and audit several models on the same splits. Each keyword is an option of `stockade compare`.

    The result prints as a table, and has `to_dict()` and `plot()`.

    Parameters
    ----------
    models : their names; by default all that suit the data.
    n_splits, split : how many "random" splits, 5 by default; or the one by "date".
    fpr : the false-positive rate to which every threshold is moved.
    plot : draw accuracy against hardness in this .png, .svg or .pdf file.

    The other parameters are those of `train`.
    """
    options = dict(locals())
    sources = Sources.of(options)
    training = record_from(Training, options | {"threat": threat_model(threat)})
    by_date = splits_by_date(split)
    if n_splits is None:
        n_splits = 1 if by_date else DEFAULT_SPLITS
    if by_date and n_splits != 1:
        raise StockadeError("There is only one split by date; leave out --splits.")
    if plot is not None:
        require_choice("The plot's file ending", Path(plot).suffix.lower(), (".png", ".svg", ".pdf"))
        check_output(plot, [*sources.paths, *paths_among([threat])])
    with cluster(scheduler):
        examples = read_training(sources)
        audience().status(examples.describe())
        names = [models] if isinstance(models, str) else models
        comparison = comparing.compare(examples, training, names, n_splits, fpr, by_date)
    audience().notes(examples.notes)
    result = ComparisonResult(comparison.false_positive_rate, comparison.runs)
    if plot is not None:
        result.write_plot(plot)
    return result
