"""SVM kernels, with the same formulas as scikit-learn."""

from dataclasses import dataclass

import numpy as np

from stockade.core.arrays import Array, Matrix, dense, squared_norms


@dataclass(frozen=True)
class Kernel:
    """A kernel with its parameters. Calling it on A and B gives an array of shape (rows of A, rows of B)."""

    name: str = "linear"  # linear, rbf, poly or sigmoid
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0

    def argument(self, A: Matrix, B: Matrix) -> Array:
        """The part that adds up over columns: squared distances for RBF, else inner products."""
        products = dense(A @ B.T)
        if self.name == "rbf":
            products *= -2
            products += squared_norms(A)[:, None]
            products += squared_norms(B)
        return products

    def value(self, argument: Array) -> Array:
        if self.name == "linear":
            return argument
        if self.name == "rbf":
            return np.exp(-self.gamma * argument)
        shifted = self.gamma * argument + self.coef0
        return shifted**self.degree if self.name == "poly" else np.tanh(shifted)

    def slope(self, argument: Array) -> Array:
        """The derivative of `value`."""
        if self.name == "rbf":
            return -self.gamma * self.value(argument)
        if self.name == "poly":
            return self.gamma * self.degree * (self.gamma * argument + self.coef0) ** max(self.degree - 1, 0)
        return np.ones_like(argument) if self.name == "linear" else self.gamma * (1 - self.value(argument) ** 2)

    def __call__(self, A: Matrix, B: Matrix) -> Array:
        return self.value(self.argument(A, B))
