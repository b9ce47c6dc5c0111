"""Training a mail server's next model on its users' mail, and putting it in place if it is no worse."""

import hashlib
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from stockade.api.train import train
from stockade.core.errors import StockadeError
from stockade.core.files import PathLike, check_output, replace_atomically
from stockade.core.notes import ListedNote, audience
from stockade.detector.detector import Detector
from stockade.detector.file.store import load_detector, save
from stockade.formats.documents.finding import Document, documents_in, read_documents, require_paths
from stockade.kinds.mail.delivery import SiteDetector, for_site, known_to, options_of, relays_of, trust_gained
from stockade.server.judge import Judge
from stockade.server.retraining.gate import SPAM, Mistakes, compare, objections
from stockade.server.retraining.mailboxes import filed_mail, reported_mail
from stockade.server.retraining.plan import RetrainPlan
from stockade.server.retraining.record import RetrainRecord
from stockade.server.retraining.sifting import Exhibit, sift
from stockade.server.retraining.stored import CATEGORIES, stored_facts
from stockade.server.settings import Settings

DAY = 24 * 3600
HELD_OUT_ONE_IN = 5  # of the latest mail


class Retraining(NamedTuple):
    """How the two models compared, and why the new one should not go live, if it should not."""

    mistakes: list[Mistakes]
    objections: list[str]


def retrain(
    model: PathLike, config: PathLike, *, dry_run: bool = False, force: bool = False, n_jobs: int = -1
) -> Retraining:
    """Run `stockade retrain`. With `force` objections do not count, and with `dry_run` no file is written."""
    earlier = RetrainRecord.of(model) or RetrainRecord(0, "failed")
    try:
        return _retrain(model, config, earlier, dry_run, force, n_jobs)
    except Exception as error:
        if not dry_run and Path(model).is_file() and os.access(Path(model).parent, os.W_OK):
            _write_record(replace(earlier, time=time.time(), result="failed", reasons=[str(error)]), model)
        raise


def _retrain(
    model: PathLike, config: PathLike, earlier: RetrainRecord, dry_run: bool, force: bool, n_jobs: int
) -> Retraining:
    live = _live_judge(model, config)
    plan = RetrainPlan.parse(live.settings.retrain, config)
    require_paths([*plan.trusted_spam, *plan.trusted_ham, *plan.extra_spam, *plan.extra_ham])
    if not dry_run:
        check_output(model, [config])

    trusted_ham = _trusted_identities(plan.trusted_ham, is_ham=True)
    training, held_out = _chosen_mail(plan, live, trusted_ham | _trusted_identities(plan.trusted_spam, is_ham=False))
    detector = _trained(training, plan, live, n_jobs)
    new = Judge(for_site(detector, live.settings.site), live.settings)

    latest = compare("latest", _documents_of(held_out), live, new)
    trusted = compare("trusted", _trusted_mail(plan), live, new)
    trusted_set = hashlib.sha256(repr(sorted(trusted_ham)).encode()).hexdigest()[:16]
    fewest = earlier.fewest_flagged if earlier.trusted_set == trusted_set else {}
    against = objections(latest, trusted, fewest)

    replacing = force or not against
    if replacing:
        audience().notes(map(ListedNote, trust_gained(live.detector, new.detector)))
    if not dry_run:
        if replacing:
            _put_in_place(detector, model)
        fewest = _fewest_flagged(trusted, fewest, replacing, force)
        _write_record(
            RetrainRecord(time.time(), "replaced" if replacing else "kept", against, trusted_set, fewest), model
        )
    return Retraining(latest + trusted, against)


def _live_judge(model: PathLike, config: PathLike) -> Judge:
    """A model that is too old for some of the settings goes without them, so that it can be replaced."""
    detector = load_detector(model)
    if not isinstance(detector, SiteDetector):
        raise StockadeError(f"{model} is not a mail model; train another with stockade train.")
    settings = Settings.read(config)
    return Judge(for_site(detector, known_to(detector, settings.site)), settings)


def _trusted_identities(paths: Iterable[str], is_ham: bool) -> set[int]:
    found = list(filter(None, map(stored_facts, read_documents(paths))))
    if not found:
        raise StockadeError(
            f"There is no readable message in {', '.join(paths)}; put some that you have checked there."
        )
    if is_ham:
        lacking = sorted(set(CATEGORIES) - {facts.category for facts in found})
        audience().notes(f"trusted_ham holds no {category}, so losing those would go unseen." for category in lacking)
    return {facts.identity for facts in found}


def _chosen_mail(plan: RetrainPlan, live: Judge, trusted: set[int]) -> tuple[list[Exhibit], list[Exhibit]]:
    """The mail to train on, and the share of the latest mail to compare on.

    A message's identity decides whether it is held out, so the live model has not learned it on an earlier night.
    """
    now = time.time()
    mail = filed_mail(plan, since=now - plan.days * DAY)
    if plan.reports:
        mail += reported_mail(plan.reports, since=now - plan.days * DAY)
    sifted = sift(mail, lambda document: live.assess(document).score, trusted, plan.max_corrections)
    for cause, count in (+sifted.left_out).most_common():
        audience().status(f"Left out {count:,}: {cause}.")
    training: list[Exhibit] = []
    held_out: list[Exhibit] = []
    distinct = {(exhibit.facts.identity, exhibit.filed.is_spam): exhibit for exhibit in sifted.believed}
    for exhibit in sorted(distinct.values(), key=lambda exhibit: exhibit.filed.time):
        is_latest = now - exhibit.filed.time <= plan.latest_days * DAY
        (held_out if is_latest and exhibit.facts.identity % HELD_OUT_ONE_IN == 0 else training).append(exhibit)
    return training, held_out


def _trained(mail: list[Exhibit], plan: RetrainPlan, live: Judge, n_jobs: int) -> Detector:
    """A model like the live one. It keeps that one's relays: no mail that arrives may add one."""
    still_there = [exhibit.filed for exhibit in mail if Path(exhibit.filed.path).exists()]
    spam = [*plan.extra_spam, *(filed.path for filed in still_there if filed.is_spam)]
    ham = [*plan.extra_ham, *(filed.path for filed in still_there if not filed.is_spam)]
    if not spam or not ham:
        label = "ham" if spam else "spam"
        raise StockadeError(f"There is no {label} to learn from; check {label}_folders and days, or add extra_{label}.")
    options = dict(options_of(live.detector))
    if plan.max_fpr is not None:
        options["max_fpr"] = plan.max_fpr
    return train(
        malicious=spam,
        benign=ham,
        recipe="mail",
        model=live.detector.model,
        threat=live.detector.threat,
        trusted_relays=relays_of(live.detector) or ["none"],
        n_jobs=n_jobs,
        **options,
    )


def _documents_of(exhibits: list[Exhibit]) -> Iterator[tuple[Document, bool]]:
    for exhibit in exhibits:
        for document in documents_in(exhibit.filed.path):
            yield document, exhibit.filed.is_spam


def _trusted_mail(plan: RetrainPlan) -> Iterator[tuple[Document, bool]]:
    for paths, is_spam in ((plan.trusted_spam, True), (plan.trusted_ham, False)):
        for document in read_documents(paths):
            yield document, is_spam


def _fewest_flagged(trusted: list[Mistakes], earlier: dict[str, int], replaced: bool, forced: bool) -> dict[str, int]:
    """The figures that later models are held to. A forced model sets them afresh."""
    fewest = {}
    for mistakes in trusted:
        if mistakes.category != SPAM:
            before = min(mistakes.live, earlier.get(mistakes.category, mistakes.live))
            fewest[mistakes.category] = mistakes.new if forced else min(before, mistakes.new if replaced else before)
    return fewest


def _put_in_place(detector: Detector, model: PathLike) -> None:
    """Replace the model by one rename, and keep the old one. Both get the live file's owner and mode."""
    live = Path(model).resolve()
    previous = Path(f"{model}.previous")
    with replace_atomically(previous, private=True) as copy, live.open("rb") as original:
        shutil.copyfileobj(original, copy)
    _give_rights_of(live, previous)
    draft = live.with_name(f".{live.name}.{os.getpid()}.next")
    try:
        save(detector, draft)
        _give_rights_of(live, draft)
        draft.replace(live)
    finally:
        draft.unlink(missing_ok=True)


def _write_record(record: RetrainRecord, model: PathLike) -> None:
    _give_rights_of(Path(model), record.write(model))


def _give_rights_of(model: Path, path: Path) -> None:
    """Whoever could read the model, such as the daemon, must be able to read this file, even if root wrote it."""
    status = model.stat()
    if hasattr(os, "chown"):
        with suppress(PermissionError):  # only root may give a file away
            os.chown(path, status.st_uid, status.st_gid)
    shutil.copymode(model, path)
