"""Labels whose meaning is plain."""

MALICIOUS_WORDS = frozenset(
    "spam junk phish phishing malicious malware attack anomaly anomalous abnormal intrusion fraud bad".split()
)
BENIGN_WORDS = frozenset(
    ["not spam", "non-spam", *"ham benign normal legit legitimate clean good goodware safe nonspam".split()]
)
