"""The proofs and attacks on saved models, as release 0.2.0 gave them. A bound may change only if it was false."""

import json
from pathlib import Path

import numpy as np
import pytest

import stockade

HERE = Path(__file__).parent
FROZEN = json.loads((HERE / "saved/bounds.json").read_text())


def audited(name):
    """An audit of the inputs that are kept with a saved model, all taken for malicious."""
    path = HERE / "saved" / f"{name}.stockade"
    kind = path.stem.partition("-")[0]
    if kind in ("mail", "phishing", "pdf"):
        return stockade.audit(path, malicious=path.parent / "inputs" / kind, random_state=0, n_jobs=1)
    X = json.loads((path.parent / "expected.json").read_text())["inputs"][kind]
    model = stockade.load(path)
    if kind == "array":
        return stockade.audit(model, np.array(X), [model.malicious_class_] * len(X), random_state=0, n_jobs=1)
    n_rows = len(next(iter(X.values())))
    return stockade.audit(model, X, ["malicious"] * n_rows, positive="malicious", random_state=0, n_jobs=1)


@pytest.mark.parametrize("name", FROZEN)
def test_bounds_are_no_lower_and_evasions_no_dearer(name):
    audit = audited(name)
    frozen = {key: np.array(values, float) for key, values in FROZEN[name].items()}
    assert (audit.lower_bound >= frozen["lower_bound"]).all()
    assert (audit.lower_bound <= audit.hardness).all()
    assert (audit.hardness <= frozen["hardness"]).all()
