"""What the last retraining did. It is kept beside the model, for /metrics and for the next retraining."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from stockade.core.files import PathLike, replace_atomically

RESULTS = ("replaced", "kept", "failed")


@dataclass(frozen=True)
class RetrainRecord:
    """The result of one run, and the figures that later runs are held to."""

    time: float
    result: str  # one of `RESULTS`
    reasons: list[str] = field(default_factory=list)  # why the model was not replaced
    trusted_set: str = ""  # a digest of the trusted ham
    fewest_flagged: dict[str, int] = field(default_factory=dict)  # of each category of it, by any live model so far

    @classmethod
    def of(cls, model: PathLike) -> Self | None:
        """None if there is none that can be read: it is never worth stopping for."""
        try:
            record = cls(**json.loads(_path_for(model).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None
        return record if isinstance(record.time, int | float) else None

    def write(self, model: PathLike) -> Path:
        path = _path_for(model)
        with replace_atomically(path) as file:
            file.write(json.dumps(asdict(self), indent=2).encode() + b"\n")
        return path


def _path_for(model: PathLike) -> Path:
    return Path(f"{model}.retrain.json")
