"""The experiments behind `stockade demo`."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from stockade.auditing.campaign import Attacker
from stockade.auditing.estimator_target import estimator_target
from stockade.auditing.record import Audit
from stockade.auditing.run import run_audit
from stockade.kinds.mail.kind import MAIL
from stockade.kinds.sources import Sources
from stockade.models.arec import ARECClassifier
from stockade.models.fast_svc import FastSVC
from stockade.models.hardened import HardenedSVC
from stockade.training.options import Training
from stockade.workflows.audit import audit_detector
from stockade.workflows.generated_mail import generated_mail
from stockade.workflows.train import fit_detector


def digit_audits() -> dict[str, Audit]:
    """The AREC paper's digit task, 2 against 6, at scikit-learn's smaller size."""
    images, digits = load_digits(return_X_y=True)
    wanted = (digits == 2) | (digits == 6)
    X, X_test, y, y_test = train_test_split(
        images[wanted] / 16, digits[wanted], test_size=0.5, stratify=digits[wanted], random_state=0
    )
    models = {
        "Plain SVM": FastSVC(kernel="linear"),
        "AREC": ARECClassifier(random_state=0),
        "Hardened": HardenedSVC(random_state=0),
    }
    targets = {name: estimator_target(model.fit(X, y), X_test, y_test, None, None) for name, model in models.items()}
    return {name: run_audit(target, Attacker(time_limit=4), (1, 10)) for name, target in targets.items()}


def mail_audits() -> dict[str, Audit]:
    mail = MAIL.read_training(
        Sources(malicious=generated_mail(300, spam=True, seed=0), benign=generated_mail(500, spam=False, seed=1))
    )
    train, test = mail.split(0.4, 0, mail.fingerprints())
    models = {"Plain SVM": "svm", "Capped": "capped"}
    return {name: audit_detector(fit_detector(train, Training(model)), test) for name, model in models.items()}
