"""A mail detector in an archive."""

import numpy as np

from stockade.core.archive import Archive
from stockade.core.threat import ThreatModel
from stockade.kinds.mail.detector import MailDetector
from stockade.modelfile.parts import get_scorer, require, texts
from stockade.scorers.banks import LinearScorer


def put_mail(archive: Archive, detector: MailDetector) -> None:
    archive.metadata["cap"] = detector.cap
    archive.arrays["vocabulary"] = np.frombuffer(
        "\n".join(detector.vocabulary).encode(errors="surrogatepass"), np.uint8
    )
    archive.arrays["suspicious"] = detector.suspicious


def get_mail(archive: Archive) -> MailDetector:
    metadata = archive.metadata
    vocabulary = tuple(archive.array("vocabulary", "u", None).tobytes().decode(errors="surrogatepass").split("\n"))
    scorer, cap = get_scorer(archive, len(vocabulary)), metadata["cap"]
    require(cap is None or (0 <= cap < np.inf and isinstance(scorer, LinearScorer) and scorer.n_members == 1), "cap")
    return MailDetector(
        texts([metadata["kind"]])[0],
        scorer,
        cap,
        vocabulary,
        archive.array("suspicious", "b", len(vocabulary)),
        ThreatModel.from_toml(metadata["threat"]),
        archive.array("training_fingerprints_", "u", None),
    )
