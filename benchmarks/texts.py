"""Columns of short texts and of URLs: the default model beside TF-IDF with logistic regression, and under padding.

Equal texts count once. Every threshold is moved to 1% false positives on the held-out 30%. The attacker knows the
model, and appends the words that lower its score the most.
"""

import email.header
import email.parser
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
from corpora import spamassassin
from harness import heading, options, row, spread
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

import stockade

RATE = 0.01
N_ADDED = 25
N_CANDIDATES = 3000


def subject(message):
    headers = email.parser.BytesHeaderParser().parsebytes(message)
    try:
        text = str(email.header.make_header(email.header.decode_header(headers.get("subject", ""))))
    except (LookupError, ValueError):
        return ""
    return " ".join(text.split()).encode(errors="replace").decode()


def subjects(folder):
    classes = {0: spamassassin(folder, "easy_ham", "hard_ham"), 1: spamassassin(folder, "spam")}
    frame = pd.DataFrame([(subject(mail), y) for y, mails in classes.items() for mail in mails], columns=["text", "y"])
    return frame[frame["text"] != ""].drop_duplicates("text")


def urls(folder):
    pages = pd.read_csv(folder / "phishing_urls.csv.gz")
    return pd.DataFrame({"text": pages["url"], "y": (pages["status"] == "phishing").astype(int)}).drop_duplicates(
        "text"
    )


def tfidf(**settings):
    def fit(train, seed):
        vectorizer = TfidfVectorizer(sublinear_tf=True, **settings)
        model = make_pipeline(vectorizer, LogisticRegression(C=10, solver="liblinear", random_state=seed))
        return model.fit(train["text"], train["y"]).decision_function

    return fit


class Stockade:
    def __init__(self, detector):
        self.detector = detector

    def __call__(self, texts):
        return self.detector.decision_function({"text": list(texts)})

    def proven_share(self, texts, threshold):
        """The share of the texts that no number of added words can get past."""
        detector = replace(self.detector.with_threshold(threshold), threat=stockade.ThreatModel(direction="add"))
        verdicts = stockade.scan(detector, {"text": list(texts)}, explain=True)
        return np.mean([verdict.explanation.edits_needed == np.inf for verdict in verdicts])


def default_model(train, seed):
    return Stockade(stockade.train(train, label="y", random_state=seed, n_jobs=1))


MODELS = {
    "TF-IDF of words": tfidf(),
    "TF-IDF of 2 to 5 characters": tfidf(analyzer="char_wb", ngram_range=(2, 5)),
    "Stockade": default_model,
}


def best_words(score, train, joiner):
    """The common benign words, by how far each lowers the scores of a few texts of each class."""
    counts = Counter(
        word for text in train["text"][train["y"] == 0] for word in re.findall(r"[^\s/.?&=#]+", text.lower())
    )
    words = [word for word, _ in counts.most_common(N_CANDIDATES)]
    carriers = train.groupby("y").head(4)["text"]
    effects = sum(score([carrier + joiner + word for word in words]) for carrier in carriers)
    return [words[index] for index in np.argsort(effects, kind="stable")[:N_ADDED]]


def trial(fit, frame, joiner, seed):
    """The shares caught: untouched, after the added words, and provably after any."""
    train, test = train_test_split(frame, test_size=0.3, stratify=frame["y"], random_state=seed)
    score = fit(train, seed)
    benign = np.sort(score(test["text"][test["y"] == 0]))[::-1]
    threshold = benign[int(RATE * len(benign))]
    malicious = test["text"][test["y"] == 1]
    words = best_words(score, train, joiner)
    caught = [score([joiner.join([text, *words[:count]]) for text in malicious]) > threshold for count in (0, N_ADDED)]
    proven = score.proven_share(malicious, threshold) if isinstance(score, Stockade) else 0
    return caught[0].mean(), caught[-1].mean(), proven


if __name__ == "__main__":
    given = options(__doc__, splits=5)
    heading("Short texts", "Data", "Model", "Caught %", f"After {N_ADDED} added words", "Proven for any number")
    for data, frame, joiner in (("Mail subjects", subjects(given.data), " "), ("URLs", urls(given.data), "/")):
        for name, fit in MODELS.items():
            figures = np.array([trial(fit, frame, joiner, seed) for seed in range(1, given.splits + 1)])
            row(data, name, *(spread(own, 1, 100) for own in figures.T))
