"""What the strategies for linear and kernel models share."""

from abc import abstractmethod
from functools import cached_property
from typing import TypeVar

from stockade.auditing.ledger import Ledger
from stockade.auditing.search.gradient import attack_by_gradient
from stockade.auditing.search.moves import Moves
from stockade.auditing.search.probes import ScorerProbe
from stockade.auditing.strategy import Effort, Strategy
from stockade.models.banks.scorer import Bank

Members = TypeVar("Members", bound=Bank)


class BankStrategy(Strategy[Members]):
    """Follows the gradient first, which gives the greedy search an evasion to improve on."""

    @property
    @abstractmethod
    def points(self) -> int:
        """How many values to try across each numeric range."""

    def make_probe(self) -> ScorerProbe:
        scorer = self.scorer
        need = scorer.vote.members_to_fool(scorer.n_members, self.tries) if scorer.vote else 1
        return ScorerProbe(scorer, self.encoding, Moves.evenly(self.columns, self.limits, self.points), need)

    @cached_property
    def probe(self) -> ScorerProbe:
        return self.make_probe()

    def search(self, ledger: Ledger, effort: Effort) -> None:
        probe = self.probe
        if len(ledger.open):
            attack_by_gradient(probe, "averaged", lambda rows: probe.distance(rows) <= 0, ledger, effort.max_edits)
        super().search(ledger, effort)
