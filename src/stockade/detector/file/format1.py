"""Migrating a file of format 1, which kept everything at one level, to the sections of format 2."""

from stockade.core.archive import Archive

_ESTIMATORS = {
    "HardenedSVC": "hardened",
    "ARECClassifier": "arec",
    "RandomSubspaceSVC": "rse",
    "SelectedFeaturesSVC": "afs",
    "AdversarialFeatureSelector": "selector",
    "FastSVC": "svm",
}


def migrated(old: Archive) -> Archive:
    """The same model in sections. Names never clashed in format 1, so each section is given all of them."""
    new = Archive()
    stored = old.metadata
    is_capped = stored.get("cap") is not None
    scorer_type = "capped" if is_capped else "kernel" if "kernel" in stored else "linear"
    _fill(new.section("scorer"), old, type=scorer_type)
    if "estimator" in stored:
        _fill(new.section("estimator"), old, name=_ESTIMATORS[stored["estimator"]])
        return new
    _fill(new.section("recipe"), old, with_length=is_capped)
    new.metadata.update(kind=stored["recipe"], model=stored["kind"], threat=stored["threat"])
    new.put(training_fingerprints=old.arrays["training_fingerprints_"])
    return new


def _fill(section: Archive, old: Archive, **added: object) -> None:
    section.metadata.update(old.metadata, **added)
    section.put(**old.arrays)
