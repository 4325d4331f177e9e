"""A paired dictionary: atoms that code one kind of vector, each tied to an atom of another kind.

Inputs are whitened, then coded by the non-negative lasso (FISTA). The input half is learned by
alternating coding with least squares. The output half is then fitted to codes made from the input
alone, as they will be when it is used. What a code leaves unexplained is not thrown away:
each whitened axis has a partner too.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from detector.core.archive import require
from detector.core.arrays import Array
from detector.core.progress import progress

STEPS = 12  # More FISTA steps come closer to the lasso's minimum, but take longer.
_BATCH = 1024


@dataclass(frozen=True, eq=False)
class PairedDictionary:
    """A dictionary that translates one kind of vector into another. Its matrices are float16."""

    mean: Array
    whitening: Array
    """The projection that whitens an input, as (inputs, components)."""
    atoms: Array
    """The input atoms, as (atoms, components). Each has length 1."""
    partners: Array
    """The output for each atom and then each whitened axis, as (atoms + components, outputs)."""
    sparsity: float

    def __post_init__(self) -> None:
        require(self.whitening.shape == (len(self.mean), self.atoms.shape[1]), "whitening's shape")
        require(len(self.partners) == sum(self.atoms.shape), "each atom needs a partner")

    def translate(self, X: Array) -> Array:
        """Translate (n, inputs) vectors into (n, outputs)."""
        whitening, coder, partners = self._working
        return np.asarray(coder.code_and_rest((X - self.mean) @ whitening) @ partners)

    @cached_property
    def _working(self) -> tuple[Array, "_Coder", Array]:
        coder = _Coder(self.atoms.astype(np.float32), self.sparsity)
        return self.whitening.astype(np.float32), coder, self.partners.astype(np.float32)


class _Coder:
    def __init__(self, atoms: Array, sparsity: float) -> None:
        self.atoms, self.sparsity = atoms, np.float32(sparsity)
        self.rate = np.float32(1 / np.linalg.eigvalsh(atoms.T @ atoms)[-1])

    def code_and_rest(self, X: Array) -> Array:
        """Return each row's sparse code, followed by its residual."""
        codes = self.code(X)
        return np.hstack([codes, X - codes @ self.atoms])

    def code(self, X: Array) -> Array:
        """Roughly minimise |X - codes @ atoms|^2 / 2 + sparsity * sum(codes), for codes >= 0."""
        codes = ahead = np.zeros((len(X), len(self.atoms)), np.float32)
        for step in range(STEPS):
            following = ((X - ahead @ self.atoms) * self.rate) @ self.atoms.T
            following += ahead
            following -= self.rate * self.sparsity
            np.maximum(following, 0, out=following)
            ahead = following + np.float32(step / (step + 3)) * (following - codes)
            codes = following
        return codes


def learn_pairs(
    X: Array,
    Y: Array,
    atoms: int,
    components: int,
    sparsity: float,
    passes: int,
    rng: np.random.Generator,
) -> PairedDictionary:
    """Learn a paired dictionary from float32 rows of inputs `X` and their outputs `Y`."""
    mean = X.mean(axis=0)
    sample = X[rng.permutation(len(X))[:40000]] - mean
    variances, axes = np.linalg.eigh(sample.T @ sample / len(sample))
    # The fourth root whitens only half way.
    whitening = axes[:, -components:] / variances[-components:].clip(1e-8) ** 0.25
    whitening /= np.linalg.norm(sample @ whitening, axis=1).mean()
    inputs = X @ whitening - mean @ whitening
    # The outputs steer the atoms too, so that atoms go to differences that show in the output.
    pairs = np.hstack([inputs, _leading(Y, components // 2) * np.float32(0.7)])
    joint = _unit(pairs[rng.choice(len(pairs), atoms, replace=False)])
    for _ in progress(range(passes), "Learning atoms"):
        batch = pairs[rng.permutation(len(pairs))[: 16 * atoms]]
        codes = _Coder(joint, sparsity).code(batch)
        change = _least_squares(codes.T @ codes, codes.T @ (batch - codes @ joint), 0.3)
        joint = _unit(joint + change)
    coder = _Coder(_unit(joint[:, :components]), sparsity)
    size = atoms + components
    gram, moments = np.zeros((size, size)), np.zeros((size, Y.shape[1]))
    for first in progress(range(0, len(X), _BATCH), "Pairing atoms"):
        codes = coder.code_and_rest(inputs[first : first + _BATCH])
        gram, moments = gram + codes.T @ codes, moments + codes.T @ Y[first : first + _BATCH]
    matrices = whitening, coder.atoms, _least_squares(gram, moments, 0.01)
    whitening, input_atoms, partners = (matrix.astype(np.float16) for matrix in matrices)
    return PairedDictionary(mean, whitening, input_atoms, partners, sparsity)


def _leading(Y: Array, count: int) -> Array:
    """Project `Y` on its first principal components, scaled to a mean length of 1."""
    reduced = Y @ np.linalg.eigh(Y[:20000].T @ Y[:20000])[1][:, -count:]
    return np.asarray(reduced / np.linalg.norm(reduced, axis=1).mean())


def _unit(rows: Array) -> Array:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-9), np.float32)


def _least_squares(gram: Array, moments: Array, damping: float) -> Array:
    return np.linalg.solve(gram + damping * gram.diagonal().mean() * np.eye(len(gram)), moments)
