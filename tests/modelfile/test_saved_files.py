"""Files saved by released versions must keep their scores. Never regenerate them; add a folder for a new format."""

import json
from pathlib import Path

import numpy as np
import pytest

import stockade

SAVED = sorted(Path(__file__).parent.glob("saved/*/*.stockade"))


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_saved_file_gives_its_recorded_output(path):
    expected, model = json.loads((path.parent / "expected.json").read_text()), stockade.load(path)
    kind = path.stem.partition("-")[0]
    X = path.parent / "inputs" / kind if kind in ("mail", "phishing", "pdf") else expected["inputs"][kind]
    output = model.transform(X) if path.stem.endswith("selector") else model.decision_function(X)
    np.testing.assert_allclose(output, expected["outputs"][path.stem], rtol=1e-9, atol=1e-12)


def test_every_kind_is_kept():
    assert len(SAVED) >= 33
