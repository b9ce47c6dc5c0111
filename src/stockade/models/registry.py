"""Every model, by its name on the command line. Reading the names imports neither NumPy nor scikit-learn."""

from typing import TYPE_CHECKING

from stockade.core.registry import Registry

if TYPE_CHECKING:
    from stockade.models.base import Classifier

# scikit-learn estimators. They work on the encoded rows of any kind of input, and can be saved on their own.
ESTIMATORS: "Registry[type[Classifier]]" = Registry(
    {
        "tiered": "stockade.models.tiered.classifier:TieredClassifier",
        "lightgbm": "stockade.models.tiered.plain_trees:PlainTrees",
        "hardened": "stockade.models.hardened.classifier:HardenedSVC",
        "arec": "stockade.papers.arec.classifier:ARECClassifier",
        "afs": "stockade.papers.arec.selector:SelectedFeaturesSVC",
        "rse": "stockade.papers.arec.subspace:RandomSubspaceSVC",
        "svm": "stockade.papers.svm.classifier:FastSVC",
    }
)

# Trainers that need more than encoded rows, as "kind/name". For that kind, one takes the place of an estimator.
KIND_MODELS = {
    "mail/tiered": "stockade.kinds.mail.training.trainers:TieredTrainer",
    "mail/capped": "stockade.kinds.mail.training.trainers:CappedTrainer",
    "pdf/tiered": "stockade.kinds.pdf.active:ActiveContentTrainer",
}

TUNER = "stockade.papers.svm.tuning:tuned_settings"  # the grid search of `--tune`


def model_names(kind: str | None = None) -> list[str]:
    """The models that can be trained on one kind of input, or on any."""
    entries = (entry.split("/") for entry in KIND_MODELS)
    for_kind = [name for owner, name in entries if kind in (None, owner)]
    return list(dict.fromkeys([*ESTIMATORS, *for_kind]))


OWN_CLASSIFIER = "stockade.foreign.own_classifier:OwnClassifier"  # fits what a user gives as `accurate=`
