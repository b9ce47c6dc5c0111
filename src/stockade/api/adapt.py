"""`stockade.adapt`, which the command of that name calls too."""

from collections.abc import Callable
from typing import Any

from stockade.api.arguments import as_detector
from stockade.core.arrays import Array
from stockade.core.files import PathLike, check_output
from stockade.core.notes import audience
from stockade.detector.detector import Detector
from stockade.detector.file.store import save
from stockade.detector.sources import Sources, as_tables, paths_among
from stockade.detector.training import Training
from stockade.kinds.table.adapting import adaptable_recipe, adapted, read_local_rows


def adapt(
    detector: Detector | PathLike,
    training: object,
    local: object,
    ask: Callable[[Array], Any],
    *,
    label: str | int | None = None,
    positive: object = None,
    negative: object = None,
    header: bool | None = None,
    max_fpr: float | None = None,
    output: PathLike | None = None,
    random_state: int | None = None,
    n_jobs: int = -1,
) -> Detector:
    """Fit a table model to one site's rows, asking for at most 30 labels. Returns a new `Detector`.

    Parameters
    ----------
    detector : a tiered `Detector` of table rows, or the path of its file. It is not changed.
    training : the labelled table that it was trained on, or a list of them. A model file holds no rows.
    local : about 1,000 or more of the site's rows, most of them benign. Any labels among them are not read.
    ask : a function that is called twice at most, with an array of positions in `local`, from 0. It returns
        True for each of those rows that is malicious, and False for the others.
    label, positive, negative, header : as for `train`. By default the labels are found where they were then.
    max_fpr : the false-positive rate on the site's rows; by default the one that the detector was trained for.
    output : save the new detector here.
    random_state, n_jobs : seeds the folds; the cores to use.
    """
    model = as_detector(detector)
    recipe = adaptable_recipe(model)
    sources = Sources.of(
        {"tables": [training], "label": label, "positive": positive, "negative": negative, "header": header}
    )
    if output is not None:
        check_output(output, [*sources.paths, *paths_among([detector, *as_tables(local)])])
    rate = recipe.fpr if max_fpr is None else max_fpr
    settings = {} if rate is None else {"max_fpr": rate}
    options = Training(model.model, model.threat, settings, random_state=random_state, n_jobs=n_jobs)
    examples = model.kind.read_examples(sources, model)
    audience().status(examples.describe())
    result = adapted(model, examples, read_local_rows(recipe, local, header), ask, options)
    audience().notes(examples.notes)
    if output is not None:
        save(result, output)
    return result
