"""Choosing between a scorer's NumPy route and its compiled loops, which give the same scores."""

import sys
from dataclasses import dataclass

BATCH_ROWS = 16  # fewer are a server's usual request, which must never wait for Numba


@dataclass
class Loops:
    """A module of compiled loops, which is worth loading once NumPy would have spent as long as loading takes."""

    module: str
    allowance: int  # the work that NumPy may still do

    def suit(self, n_rows: int, work_per_row: int) -> bool:
        """Batches add up, because a large input often comes in small blocks."""
        if n_rows >= BATCH_ROWS and self.allowance >= 0:
            self.allowance -= n_rows * work_per_row
        return self.allowance < 0 or self.module in sys.modules
