"""A model under audit, with as much of its inside as can be seen."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stockade.auditing.search.encoding import Encoding
from stockade.core.arrays import Array, Matrix, dense, row_blocks
from stockade.core.threats.actions import Actions
from stockade.core.threats.columns import Columns
from stockade.core.threats.limits import Limits
from stockade.models.banks.scorer import Bank
from stockade.models.scorer import Scorer


@dataclass(frozen=True, eq=False)
class Target:
    """A model together with the rows that it is audited on.

    The functions ask the real model about rows in the user's units. `core` and `encoding` come together.
    """

    name: str
    values: Matrix  # the rows under audit
    malicious: Array
    columns: Columns
    limits: Limits
    flags: Callable[[Array], Array]
    actions: Actions | None = None  # the threat model's groups and true prices; by default those of `limits`
    margins: Callable[[Array], Array] | None = None  # above zero when flagged
    outputs: Callable[[Array], Array] | None = None  # in the units of `threshold`
    bank: Bank | None = None  # the real model, if it is a random vote
    bank_input: Callable[[Array], Matrix] = np.asarray
    core: Scorer | None = None
    encoding: Encoding | None = None
    training_fingerprints: Any = None
    restore: Callable[[Array], Any] = np.asarray  # rows in the form in which the user gave X
    valid: Callable[[Array], Array] | None = None  # `Attacker.valid`, as `run_audit` restates it for these rows
    threshold: float | None = None  # in the units that the model outputs, where it is known
    ranges_from_rows: bool = False  # whether `columns` has the ranges of the audited rows, for want of stored ones
    closed: bool = True  # whether `limits` and `columns` list every edit; if not, trying them all proves nothing
    malicious_class: str | None = None  # its label, in the user's words
    weights: Array | None = None  # how many rows each counts as, in mimicry
    caveats: tuple[str, ...] = ()  # sentences that stand beside the figures, such as why nothing is proven

    def over_rows(self, function: Callable[[Array], Array]) -> Array:
        """Apply a function to the audited rows, a dense block at a time."""
        values = self.values
        return np.concatenate(
            [function(dense(values[block])) for block in row_blocks(values.shape[0], values.shape[1], cells=1 << 22)]
        )

    def members_to_fool(self, tries: int) -> int:
        bank = self.bank
        return bank.vote.members_to_fool(bank.n_members, tries) if bank and bank.vote else 1

    def evades(self, rows: Array, tries: int = 1) -> Array:
        return self.bank.evaded(self.bank_input(rows), tries) if self.bank else ~self.flags(rows)

    def ranking_scores(self, rows: Array) -> Array:
        if self.bank:
            return self.bank.ranking_scores(self.bank_input(rows))
        return (self.margins or self.flags)(rows).astype(np.float64)
