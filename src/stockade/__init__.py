"""Train spam, phishing and malware detectors that are hard to evade, and measure how hard."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stockade.api.audit import audit as audit
    from stockade.api.compare import compare as compare
    from stockade.api.scan import scan as scan
    from stockade.api.train import train as train
    from stockade.auditing.correlation import gradient_correlation as gradient_correlation
    from stockade.auditing.scenarios import surrogate_attacks as surrogate_attacks
    from stockade.core.errors import StockadeError as StockadeError
    from stockade.core.processes import cluster as cluster
    from stockade.core.threat import ThreatModel as ThreatModel
    from stockade.kinds.detector import Detector as Detector
    from stockade.kinds.detector import MailDetector as MailDetector
    from stockade.modelfile.store import load as load
    from stockade.modelfile.store import save as save
    from stockade.models.arec import ARECClassifier as ARECClassifier
    from stockade.models.fast_svc import FastSVC as FastSVC
    from stockade.models.hardened import HardenedSVC as HardenedSVC
    from stockade.models.selector import AdversarialFeatureSelector as AdversarialFeatureSelector
    from stockade.models.subspace import RandomSubspaceSVC as RandomSubspaceSVC
    from stockade.models.tiered import TieredClassifier as TieredClassifier
    from stockade.readers.documents import read_documents as read_documents
    from stockade.report.result import AuditResult as AuditResult
    from stockade.transformers import MailFeatures as MailFeatures
    from stockade.transformers import PdfFeatures as PdfFeatures
    from stockade.transformers import PhishingFeatures as PhishingFeatures
    from stockade.transformers import TableFeatures as TableFeatures

# Loaded on first use: scikit-learn and Numba take a second to import, and scanning needs neither.
_MODULES = {
    "api.audit": ("audit",),
    "api.compare": ("compare",),
    "api.scan": ("scan",),
    "api.train": ("train",),
    "core.errors": ("StockadeError",),
    "core.processes": ("cluster",),
    "core.threat": ("ThreatModel",),
    "auditing.correlation": ("gradient_correlation",),
    "auditing.scenarios": ("surrogate_attacks",),
    "modelfile.store": ("load", "save"),
    "models.arec": ("ARECClassifier",),
    "kinds.detector": ("Detector", "MailDetector"),
    "models.fast_svc": ("FastSVC",),
    "models.hardened": ("HardenedSVC",),
    "models.selector": ("AdversarialFeatureSelector",),
    "models.subspace": ("RandomSubspaceSVC",),
    "models.tiered": ("TieredClassifier",),
    "readers.documents": ("read_documents",),
    "report.result": ("AuditResult",),
    "transformers": ("MailFeatures", "PdfFeatures", "PhishingFeatures", "TableFeatures"),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'stockade' has no attribute {name!r}")
    return getattr(import_module(f"stockade.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
