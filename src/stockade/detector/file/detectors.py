"""A `Detector` in an archive. Its kind and its scorer are named by their registries, and store themselves."""

from stockade.core.archive import Archive, texts
from stockade.core.threats.model import ThreatModel
from stockade.detector.detector import Detector
from stockade.detector.registry import KINDS
from stockade.models.scorer_registry import restore_scorer, store_scorer


def store_detector(detector: Detector, archive: Archive) -> None:
    archive.metadata.update(kind=detector.kind.name, model=detector.model, threat=detector.threat.to_toml())
    archive.put(training_fingerprints=detector.training_fingerprints)
    detector.recipe.store(archive.section("recipe"))
    store_scorer(detector.scorer, archive.section("scorer"))
    if detector.for_documents is not None:
        store_detector(detector.for_documents, archive.section("for_documents"))


def restore_detector(archive: Archive) -> Detector:
    metadata = archive.metadata
    kind = KINDS[metadata["kind"]]
    (model,) = texts([metadata["model"]])
    recipe = kind.restore_recipe(archive.section("recipe"))
    scorer = restore_scorer(archive.section("scorer"), recipe.n_columns)
    threat = ThreatModel.from_toml(metadata["threat"])
    fingerprints = archive.array("training_fingerprints", "u", None)
    for_documents = restore_detector(archive.section("for_documents")) if "for_documents" in metadata else None
    return Detector(kind, recipe, scorer, model, threat, fingerprints, for_documents=for_documents)
