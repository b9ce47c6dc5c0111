"""Moved to labels.py."""

from stockade.formats.table.labels import BENIGN_WORDS, MALICIOUS_WORDS

__all__ = ["BENIGN_WORDS", "MALICIOUS_WORDS"]
