"""Auditing a model on real PDFs: each evasion is a file that was edited and scanned again.

The audit of rows works on a file's counts. It proves bounds, and proposes counts to raise. Each proposal is then made
in the file itself, and the ledger keeps it only if that file passes.

A proof about counts holds for files because no addition lowers a count of active content, and none raises another.
Other counts, such as that of objects, move together and can fall. A proof must hold whatever they become.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from stockade.auditing.attacks import Attacker
from stockade.auditing.ledger import Ledger
from stockade.auditing.record import Audit, Deferred, Edit, EditWording
from stockade.auditing.run import clean_figures, run_audit
from stockade.auditing.target import Target
from stockade.core.arrays import Array
from stockade.core.progress import counting
from stockade.core.threats.limits import changed
from stockade.formats.pdf.additions import ADDITIONS, with_additions
from stockade.formats.pdf.columns import ACTIVE_NAMES
from stockade.formats.pdf.structure import read_pdfs

ATTACK = "additions"
# Tried where a proposal fails or may not be the cheapest: a form, an attachment, pages, objects and bytes.
PLAIN_COLUMNS = ("Acroform", "EmbeddedFile", "pages", "obj", "pdfsize")
PLAIN_AMOUNTS = (1, 20, 400)


class AdditionWording(EditWording):
    """An edit is put briefly as what was added."""

    def in_brief(self, edits: Sequence[Edit]) -> list[str]:
        if not all(edit.feature in ADDITIONS and edit.after > edit.before for edit in edits):
            return ["only saved again"]
        return [f"+{edit.after - edit.before:g} {ADDITIONS[edit.feature]}" for edit in edits]


def can_edit_files(target: Target, attacker: Attacker) -> bool:
    """Whether the attacker is one who adds to files. Any other is audited on the files' counts."""
    lowers_counts = (target.limits.falls & ~target.columns.categorical).any()
    return attacker.attack == "best" and not (attacker.surrogate or attacker.valid or target.bank or lowers_counts)


@dataclass(frozen=True, eq=False)
class FileAttack:
    """The attack on the files of one target."""

    target: Target
    values_of: Callable[[Sequence[int | str]], Array]  # from all of a file's columns to the target's features

    @property
    def addable(self) -> Array:
        return np.isin(self.target.columns.names, list(ADDITIONS))

    def edited(self, file: bytes, before: Array, wanted: Array) -> bytes | None:
        """The file with the additions that take its features from `before` to `wanted`."""
        names = self.target.columns.names
        raised = np.flatnonzero(wanted > before)
        return with_additions(file, {names[at]: int(np.ceil(wanted[at] - before[at])) for at in raised})

    def scanned(self, file: bytes | None) -> Array | None:
        """The features of an edited file, unless it could not be made or read."""
        if file is None:
            return None
        (reading,) = read_pdfs([file])
        return None if reading.problem else self.values_of(reading.row)

    def evades(self, file: bytes, before: Array, rows: Array) -> Array:
        """For each wanted row, whether the real file passes, with its fixed features as they were."""
        fixed = ~self.target.limits.movable
        passed = np.zeros(len(rows), bool)
        for index, wanted in enumerate(rows):
            after = self.scanned(self.edited(file, before, wanted))
            if after is not None and not changed(before, after)[fixed].any():
                passed[index] = not self.target.flags(after[None])[0]
        return passed

    def ledger(self, file: bytes, before: Array, proposed: Array, bound: float) -> Ledger:
        """The cheapest real evasion of one flagged file, whose features are `before` once it is saved again."""
        target = self.target
        evades = partial(self.evades, file, before)
        ledger = Ledger(before[None], np.ones(1, bool), target.limits, evades, target.actions)
        only = np.arange(1)
        ledger.prove(only, bound)
        for wanted in self._trials(before, proposed):
            if not len(ledger.open):
                break
            if changed(before, wanted).any():
                ledger.offer(only, wanted[None], ATTACK)
        return ledger

    def _trials(self, before: Array, proposed: Array) -> Iterator[Array]:
        """The proposal, then each plain addition alone, then all of those together."""
        yield np.where(self.addable, proposed, before)
        plain = np.isin(self.target.columns.names, PLAIN_COLUMNS)
        for raised in (*np.eye(len(before), dtype=bool)[plain], plain):
            for amount in PLAIN_AMOUNTS:
                yield self.target.limits.nearest(before, before + amount * raised)


def audit_files(attack: FileAttack, files: Sequence[bytes], attacker: Attacker) -> Audit:
    """Attack the target's malicious files, which `files` holds in order."""
    target = attack.target
    scanned = target.values[target.malicious]
    flagged = target.over_rows(target.flags)
    caught = flagged[target.malicious]
    saved, is_editable = _saved_again(attack, files, scanned, caught)
    values = target.values.copy()
    values[target.malicious] = saved
    saved_target = replace(target, values=values)
    on_counts = run_audit(saved_target, attacker)

    proposed = saved.copy()
    proposed[tuple(on_counts.edits[:2].astype(np.int64))] = on_counts.edits[3]
    bounds = _bounds_for_files(saved_target, attacker, on_counts.lower_bound, scanned)
    # A file that passes once it is saved again is evaded for free. Its edits are the counts that this changes.
    resists = on_counts.detected
    hardness = np.where(resists, np.inf, 0.0)
    before = np.where(resists[:, None], saved, scanned)
    after = saved.copy()
    for index in counting("Editing files", np.flatnonzero(resists & is_editable & np.isfinite(bounds)).tolist()):
        ledger = attack.ledger(files[index], saved[index], proposed[index], bounds[index])
        hardness[index] = ledger.cost[0].round(9)
        after[index] = ledger.best[0]

    row, feature = np.nonzero(changed(before, after))
    audit = replace(
        on_counts,
        **clean_figures(flagged, target.over_rows(target.ranking_scores), target.malicious),
        hardness=hardness,
        lower_bound=bounds,
        attack=np.where(caught & np.isfinite(hardness), ATTACK, "").astype(object),
        edits=np.stack([row, feature, before[row, feature], after[row, feature]]),
        attacker="knows the model and adds to the file itself",
        wording=AdditionWording(),
    )
    return replace(
        audit,
        caveats=(*audit.caveats, *_findings(audit, int((caught & ~is_editable & ~audit.exact).sum()))),
        rebuild=Deferred(lambda: [attack.edited(files[index], saved[index], after[index]) for index in audit.evaded]),
    )


def _saved_again(attack: FileAttack, files: Sequence[bytes], scanned: Array, caught: Array) -> tuple[Array, Array]:
    """The features of the caught files once they are saved with nothing added, and which of them could be.

    Any tool that adds to a file may drop its old revisions and unused objects, so no proof may rest on those.
    """
    saved = scanned.copy()
    is_editable = np.zeros(len(files), bool)
    for index in counting("Saving files again", np.flatnonzero(caught).tolist()):
        values = attack.scanned(with_additions(files[index], {}))
        if values is not None:
            saved[index] = values
            is_editable[index] = True
    return saved, is_editable


def _bounds_for_files(target: Target, attacker: Attacker, bounds: Array, scanned: Array) -> Array:
    """What holds for the files, given `bounds` on their saved counts. At the least, a flagged file needs one edit."""
    limits = target.limits
    one_edit = np.minimum(bounds, limits.least_cost)
    active = np.isin(target.columns.names, list(ACTIVE_NAMES))
    loose = limits.movable & ~active
    if loose.any():
        blank = limits.blank | (loose & target.columns.categorical)  # a category that training lacked
        both_ways = limits._replace(rises=limits.rises | loose, falls=limits.falls | loose, blank=blank)
        never = np.isinf(run_audit(replace(target, limits=both_ways, actions=None), attacker).lower_bound)
        bounds = np.where(never, np.inf, one_edit)
    # An attacker who appends to a file keeps the counts that saving drops, and so has a head start.
    dropped = (scanned - target.values[target.malicious])[:, active]
    holds = np.where(np.isinf(bounds), (dropped >= 0).all(axis=1), (dropped == 0).all(axis=1))
    return np.where(holds, bounds, one_edit)


def _findings(audit: Audit, n_uneditable: int) -> list[str]:
    """What is proven and what was found, in files."""
    sentences = [
        f"Of the {audit.detected.sum():,} files that are caught, {np.isinf(audit.lower_bound).sum():,} provably stay "
        f"so whatever is added, and {len(audit.evaded):,} passed when they were edited and scanned again."
    ]
    if n_uneditable:
        sentences.append(f"Too damaged or too large to edit: {n_uneditable:,}.")
    return sentences
