"""The strategy for tree ensembles."""

from functools import cached_property, partial

from stockade.auditing.attacks.forest import ForestProbe, moves_between_thresholds
from stockade.auditing.attacks.forest_program import forest_program
from stockade.auditing.attacks.ledger import Ledger
from stockade.auditing.attacks.milp import attack_by_milp
from stockade.auditing.strategy import Effort, Strategy


class ForestStrategy(Strategy):
    """Greedy search over the intervals between thresholds, and then a mixed-integer program for each open row."""

    def make_probe(self) -> ForestProbe:
        moves = moves_between_thresholds(self.scorer, self.encoding, self.columns, self.limits)
        return ForestProbe(self.scorer, self.encoding, moves)

    @cached_property
    def probe(self) -> ForestProbe:
        return self.make_probe()

    def settle(self, ledger: Ledger, effort: Effort) -> None:
        probe = self.probe
        if probe.regular:
            program = partial(forest_program, probe, ledger)
            attack_by_milp(program, probe.covers_every_value, ledger, effort.seconds, effort.tick)
