"""Firefly search over row masks: the paper's FFA_IS and FFA_Clus."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stockade.core.arrays import Array
from stockade.core.errors import require_choice
from stockade.models.base import require_count, require_number
from stockade.papers.selectors.base import Selector
from stockade.papers.selectors.boundary import ClusterBoundarySelector
from stockade.papers.selectors.neighbours import NeighbourSearch
from stockade.papers.svm.classifier import FastSVC

VALIDATION_ROWS = 1000
REDUCTION_WEIGHT = 0.1  # in the accuracy-aware fitness


class _FireflySighting(NamedTuple):
    """One firefly's mask at one moment."""

    brightness: float
    firefly: int
    mask: Array


class FireflySelector(Selector):
    """FFA_IS. Each firefly masks its own random block of rows, and dimmer masks move towards brighter ones.

    Parameters
    ----------
    n_keep : the least to keep, as a count or a share; random rows make up any shortfall. Half a mask by default.
    fitness : "reduction" (default) is the paper's, the share of the mask that is off. It sees no data, so the
        result is a random sample. "accuracy" mostly scores an RBF SVM fitted on the mask's rows.
    mask_size : 100 by default, and at most half of the rows.
    n_fireflies, n_generations : 5 each by default.
    alpha, beta0, gamma : the noise (0.2), the attraction (1) and its decay with distance (1).
    random_state : the seed.

    Attributes
    ----------
    fitness_ : the best mask's, from 0 to 100.
    """

    def __init__(
        self,
        n_keep: int | float | None = None,
        *,
        fitness: str = "reduction",
        mask_size: int = 100,
        n_fireflies: int = 5,
        n_generations: int = 5,
        alpha: float = 0.2,
        beta0: float = 1.0,
        gamma: float = 1.0,
        pos_label: Any = None,
        random_state: Any = None,
    ) -> None:
        self.n_keep = n_keep
        self.fitness = fitness
        self.mask_size = mask_size
        self.n_fireflies = n_fireflies
        self.n_generations = n_generations
        self.alpha = alpha
        self.beta0 = beta0
        self.gamma = gamma
        self.pos_label = pos_label
        self.random_state = random_state

    def _pool(self, X: Array, y: Array, random: np.random.Generator) -> Array:
        """The rows that the fireflies draw their blocks from."""
        return np.arange(len(y))

    def _select(self, search: NeighbourSearch, y: Array, random: np.random.Generator) -> Array:
        require_choice("fitness", self.fitness, ("reduction", "accuracy"))
        for name in ("mask_size", "n_fireflies", "n_generations"):
            require_count(name, getattr(self, name))
        for name in ("alpha", "beta0", "gamma"):
            require_number(name, getattr(self, name), 0, closed=True)
        pool = self._pool(search.X, y, random)
        width = max(1, min(self.mask_size, len(pool) // 2))
        least = self._size(len(y), width // 2)
        orders = [random.permutation(pool) for _ in range(self.n_fireflies)]
        validation = random.permutation(len(y))[:VALIDATION_ROWS]

        def rows_of(firefly: int, mask: Array) -> Array:
            """The rows that the mask has on, made up to `least` with others."""
            block = orders[firefly][:width]
            rest = orders[firefly][width:]
            return np.r_[block[mask], rest[:least], block[~mask]][: max(least, mask.sum())]

        def brightness(firefly: int, mask: Array) -> float:
            reduction = 100 * (1 - mask.mean())
            if self.fitness == "reduction":
                return reduction
            rows = rows_of(firefly, mask)
            if len(set(y[rows])) < 2:
                return 0.0
            svm = FastSVC(C=10, n_jobs=1).fit(search.X[rows], y[rows])
            accuracy = svm.score(search.X[validation], y[validation])
            return (1 - REDUCTION_WEIGHT) * 100 * accuracy + REDUCTION_WEIGHT * reduction

        masks = random.random((self.n_fireflies, width)) < 0.5
        best = self._fly(masks, brightness, random)
        self.fitness_ = best.brightness
        return rows_of(best.firefly, best.mask)

    def _fly(
        self, masks: Array, brightness: Callable[[int, Array], float], random: np.random.Generator
    ) -> _FireflySighting:
        """The brightest mask ever seen."""
        light = [brightness(firefly, mask) for firefly, mask in enumerate(masks)]
        brightest = int(np.argmax(light))
        best = _FireflySighting(light[brightest], brightest, masks[brightest].copy())
        for _ in range(self.n_generations):
            for dim, bright in np.ndindex(len(masks), len(masks)):
                if light[bright] > light[dim]:
                    masks[dim] = self._moved(masks[dim], masks[bright], random)
                    light[dim] = brightness(dim, masks[dim])
                    if light[dim] > best.brightness:
                        best = _FireflySighting(light[dim], dim, masks[dim].copy())
        return best

    def _moved(self, mask: Array, brighter: Array, random: np.random.Generator) -> Array:
        """A noisy step towards the brighter mask, drawn as bits again."""
        difference = brighter.astype(float) - mask
        pull = self.beta0 * np.exp(-self.gamma * np.abs(difference).mean())
        noise = self.alpha * (random.random(len(mask)) - 0.5)
        position = mask + pull * difference + noise
        return random.random(len(mask)) < np.tanh(np.abs(position))


class FireflyClusterSelector(FireflySelector):
    """FFA_Clus: `FireflySelector`, with the same parameters, on the rows that `ClusterBoundarySelector` keeps."""

    _binary_only = True

    def _pool(self, X: Array, y: Array, random: np.random.Generator) -> Array:
        size = max(len(y) // 2, self._size(len(y), 0))
        selector = ClusterBoundarySelector(size, random_state=int(random.integers(2**31)))
        return selector.fit(X, y).sample_indices_
