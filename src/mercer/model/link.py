"""From a classifier's scores to classes and probabilities."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit, log_expit, softmax

from mercer.model.pairs import members_of_pairs
from mercer.runtime.arrays import Floats, Indices

SMALLEST_PAIR_PROBABILITY = 1e-7

Scheme = Literal["one_vs_one", "one_vs_rest", "softmax"]


@dataclass(frozen=True)
class Link:
    """Turns a classifier's scores, of shape (n_rows, n_scores), into classes and probabilities.

    Two classes have one score, positive for the second. More have a score each ("one_vs_rest",
    "softmax"), or one for each pair, positive for its first ("one_vs_one").
    """

    scheme: Scheme
    is_present: Floats
    """Which classes had any weight in training. The others have probability 0."""
    sigmoids: Floats | None = None
    """A slope and an offset for each score, which turn it into log odds."""
    file_order: tuple[int, ...] = ()
    """The classes as a LIBSVM or LIBLINEAR file lists them. Those programs' rules then apply."""
    threshold: float | None = None
    """With two classes, the second is predicted where its probability is above this."""

    @property
    def has_probabilities(self) -> bool:
        """Whether ``probabilities`` may be called."""
        return self.scheme == "softmax" or self.sigmoids is not None

    def class_scores(self, scores: Floats, break_ties: bool = True) -> Floats:
        """Return shape (n_rows, n_classes). One-vs-one counts votes, and breaks ties by margins."""
        n_classes = len(self.is_present)
        if n_classes == 2:
            return scores * [-1, 1]
        if self.scheme != "one_vs_one":
            return scores
        from mercer.model.pair_scores import votes_and_margins  # Linear models need no Numba.

        votes, margins = votes_and_margins(scores, n_classes)
        return votes + margins / (3 * (np.abs(margins) + 1)) if break_ties else votes

    def classes(self, scores: Floats, break_ties: bool = True) -> Indices:
        """Return the most probable class, or without probabilities the one with the top score."""
        if self.file_order:
            return self._classes_by_file(scores)
        if self.threshold is not None:
            return (self.probabilities(scores)[:, 1] > self.threshold).astype(np.int64)
        if self.sigmoids is not None:
            return self.probabilities(scores).argmax(axis=1)
        if len(self.is_present) == 2 and self.is_present.all():
            return (scores[:, 0] > 0).astype(np.int64)
        class_scores = self.class_scores(scores, break_ties)
        return np.where(self.is_present, class_scores, -np.inf).argmax(axis=1)

    def codes_and_scores(self, break_ties: bool, scores: Floats) -> Floats:
        """Return ``classes`` as a first column, and then ``class_scores``."""
        return np.column_stack([self.classes(scores, break_ties), self.class_scores(scores)])

    def _classes_by_file(self, scores: Floats) -> Indices:
        """Return LIBSVM's classes: a score of 0 votes for the later, and the earliest wins ties."""
        order = np.array(self.file_order)
        if len(order) == 2:
            return np.where(scores[:, 0] == 0, order[1], scores[:, 0] > 0)
        if self.scheme == "one_vs_one":
            first, second = np.argsort(order)[np.array(members_of_pairs(len(order)))]
            scores = np.where(scores == 0, first - second, scores)
        return order[self.class_scores(scores, False)[:, order].argmax(axis=1)]

    def probabilities(self, scores: Floats) -> Floats:
        """Return the probabilities, of shape (n_rows, n_classes)."""
        if self.sigmoids is not None:
            scores = scores * self.sigmoids[:, 0] + self.sigmoids[:, 1]
        if self.scheme == "one_vs_one" and (self.file_order or len(self.is_present) > 2):
            return self._coupled(scores if len(self.is_present) > 2 else -scores)
        if len(self.is_present) == 2:
            logits = scores * [-0.5, 0.5]
        else:
            logits = scores if self.scheme == "softmax" else log_expit(scores)
        return softmax(np.where(self.is_present, logits, -np.inf), axis=1)

    def _coupled(self, log_odds: Floats) -> Floats:
        """Find the p that minimises sum (r_ji p_i - r_ij p_j)^2 (Wu, Lin and Weng, 2004)."""
        n_classes = len(self.is_present)
        present = self.is_present.nonzero()[0]
        first, second = members_of_pairs(n_classes)
        kept = self.is_present[first] & self.is_present[second]
        size = len(present)
        wins = np.zeros((len(log_odds), size, size))
        first, second = members_of_pairs(size)
        pairwise = expit(log_odds[:, kept])
        pairwise = pairwise.clip(SMALLEST_PAIR_PROBABILITY, 1 - SMALLEST_PAIR_PROBABILITY)
        wins[:, first, second] = pairwise
        wins[:, second, first] = 1 - pairwise
        # Adding 1 everywhere changes nothing where sum(p) = 1, and makes the matrix invertible.
        system = 1 - wins * wins.mT
        system[:, range(size), range(size)] += np.einsum("rji,rji->ri", wins, wins)
        if self.file_order and size > 2:
            return _as_libsvm_couples(system - 1, self.file_order)
        solved = np.maximum(np.linalg.solve(system, np.ones(size)), 1e-300)
        probabilities = np.zeros((len(log_odds), n_classes))
        probabilities[:, present] = solved / solved.sum(axis=1, keepdims=True)
        return probabilities


def _as_libsvm_couples(system: Floats, order: tuple[int, ...]) -> Floats:
    """Lower p'Qp one class at a time, and stop as early as LIBSVM does, to give its digits."""
    size = len(order)
    probabilities = np.full((len(system), size), 1 / size)
    rows = np.arange(len(system))
    for _ in range(max(100, size)):
        Qp = np.einsum("rij,rj->ri", system, probabilities[rows])
        errors = Qp - np.einsum("ri,ri->r", Qp, probabilities[rows])[:, None]
        is_open = np.abs(errors).max(axis=1) >= 0.005 / size
        if not is_open.any():
            break
        system = system[is_open]
        rows = rows[is_open]
        Qp = Qp[is_open]
        p = probabilities[rows]
        for own in order:
            change = (np.einsum("ri,ri->r", Qp, p) - Qp[:, own]) / system[:, own, own]
            p[:, own] += change
            Qp = (Qp + change[:, None] * system[:, own]) / (1 + change[:, None])
            p /= 1 + change[:, None]
        probabilities[rows] = p
    return probabilities
