"""Train spam, phishing and malware detectors that are hard to evade, and measure how hard."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stockade.core.errors import StockadeError
    from stockade.core.threat import ThreatModel
    from stockade.evaluation.correlation import gradient_correlation
    from stockade.evaluation.scenarios import surrogate_attacks
    from stockade.modelfile.store import load, save
    from stockade.models.arec import ARECClassifier
    from stockade.models.detector import Detector
    from stockade.models.fast_svc import FastSVC
    from stockade.models.hardened import HardenedSVC
    from stockade.models.selector import AdversarialFeatureSelector
    from stockade.models.subspace import RandomSubspaceSVC
    from stockade.report.result import AuditResult, audit

# Loaded on first use: scikit-learn and Numba take a second to import, and scanning needs neither.
_HOMES = {
    "ARECClassifier": "models.arec",
    "AdversarialFeatureSelector": "models.selector",
    "AuditResult": "report.result",
    "Detector": "models.detector",
    "FastSVC": "models.fast_svc",
    "HardenedSVC": "models.hardened",
    "RandomSubspaceSVC": "models.subspace",
    "StockadeError": "core.errors",
    "ThreatModel": "core.threat",
    "audit": "report.result",
    "gradient_correlation": "evaluation.correlation",
    "load": "modelfile.store",
    "save": "modelfile.store",
    "surrogate_attacks": "evaluation.scenarios",
}
__all__ = [
    "ARECClassifier",
    "AdversarialFeatureSelector",
    "AuditResult",
    "Detector",
    "FastSVC",
    "HardenedSVC",
    "RandomSubspaceSVC",
    "StockadeError",
    "ThreatModel",
    "audit",
    "gradient_correlation",
    "load",
    "save",
    "surrogate_attacks",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'stockade' has no attribute {name!r}")
    return getattr(import_module(f"stockade.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
