"""An attack on a tree with one test, which leaves the loops that attack trees compiled in the cache."""

import numpy as np

from stockade.auditing.ledger import Ledger
from stockade.auditing.search.encoding import Encoding
from stockade.auditing.strategy import Effort
from stockade.auditing.trees.strategy import ForestStrategy
from stockade.core.threats.columns import Columns
from stockade.core.threats.model import ThreatModel
from stockade.models.trees.nodes import Nodes
from stockade.models.trees.scorer import Forest


def rehearse() -> None:
    nodes = Nodes(
        roots=np.array([0]),
        column=np.array([0, -1, -1]),
        children=np.array([[1, 2], [-1, -1], [-1, -1]]),
        missing_right=np.zeros(3, bool),
        value=np.array([0.0, -1.0, 1.0]),
        first_cut=np.array([0, 1, 1, 1]),
        cuts=np.array([0.5]),
    )
    columns = Columns.seen_in(np.array([[0.0], [1.0]]))
    limits = ThreatModel().resolve(columns)
    strategy = ForestStrategy(Forest(nodes=nodes, bias=0.0, width=1), Encoding.identity(1), columns, limits)
    rows = np.ones((1, 1))
    ledger = Ledger(rows, np.array([True]), limits, lambda edited: edited[:, 0] <= 0.5)
    strategy.settle(ledger, Effort(1, 1.0, np.random.default_rng(0), lambda done: None))
    strategy.probe.promise(np.array([0]), rows)


if __name__ == "__main__":
    rehearse()
