"""Train spam, phishing and malware detectors that are hard to evade, and measure how hard."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stockade.api.adapt import adapt as adapt
    from stockade.api.audit import audit as audit
    from stockade.api.compare import compare as compare
    from stockade.api.export import export as export
    from stockade.api.harden import harden as harden
    from stockade.api.scan import scan as scan
    from stockade.api.train import train as train
    from stockade.core.errors import StockadeError as StockadeError
    from stockade.core.parallel.processes import cluster as cluster
    from stockade.core.threats.model import ThreatModel as ThreatModel
    from stockade.detector.detector import Detector as Detector
    from stockade.detector.file.store import load as load
    from stockade.detector.file.store import save as save
    from stockade.formats.documents.finding import read_documents as read_documents
    from stockade.kinds.mail.transformer import MailFeatures as MailFeatures
    from stockade.kinds.pdf.transformer import PdfFeatures as PdfFeatures
    from stockade.kinds.table.transformer import TableFeatures as TableFeatures
    from stockade.models.hardened.classifier import HardenedSVC as HardenedSVC
    from stockade.models.tiered.classifier import TieredClassifier as TieredClassifier
    from stockade.papers.arec.classifier import ARECClassifier as ARECClassifier
    from stockade.papers.arec.correlation import gradient_correlation as gradient_correlation
    from stockade.papers.arec.scenarios import surrogate_attacks as surrogate_attacks
    from stockade.papers.arec.selector import AdversarialFeatureSelector as AdversarialFeatureSelector
    from stockade.papers.arec.subspace import RandomSubspaceSVC as RandomSubspaceSVC
    from stockade.papers.phishing.transformer import PhishingFeatures as PhishingFeatures
    from stockade.papers.svm.classifier import FastSVC as FastSVC
    from stockade.report.result import AuditResult as AuditResult

# Loaded on first use: scikit-learn and Numba take a second to import, and scanning needs neither.
_HOMES = {
    "adapt": "api.adapt",
    "audit": "api.audit",
    "compare": "api.compare",
    "export": "api.export",
    "harden": "api.harden",
    "scan": "api.scan",
    "train": "api.train",
    "StockadeError": "core.errors",
    "cluster": "core.parallel.processes",
    "ThreatModel": "core.threats.model",
    "Detector": "detector.detector",
    "load": "detector.file.store",
    "save": "detector.file.store",
    "read_documents": "formats.documents.finding",
    "MailFeatures": "kinds.mail.transformer",
    "PdfFeatures": "kinds.pdf.transformer",
    "TableFeatures": "kinds.table.transformer",
    "HardenedSVC": "models.hardened.classifier",
    "TieredClassifier": "models.tiered.classifier",
    "ARECClassifier": "papers.arec.classifier",
    "gradient_correlation": "papers.arec.correlation",
    "surrogate_attacks": "papers.arec.scenarios",
    "AdversarialFeatureSelector": "papers.arec.selector",
    "RandomSubspaceSVC": "papers.arec.subspace",
    "PhishingFeatures": "papers.phishing.transformer",
    "FastSVC": "papers.svm.classifier",
    "AuditResult": "report.result",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'stockade' has no attribute {name!r}")
    return getattr(import_module(f"stockade.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
