"""CoCo's rule for a term's status, and the steps to a set at which every term gets the status that it has."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from causalstats.environments.coco.evidence import Corrections, Evidence, sets_at_once, weigh
from causalstats.environments.coco.scatter import Scatter
from causalstats.environments.subsets import members_of
from causalstats.environments.terms import Terms
from causalstats.progress import tick

DOUBT = 2.5
"""The evidence that puts a term in doubt."""

REFUTATION = 5.0
"""The evidence that excludes a term, beside the log of the number of terms."""

_SPARSE_MARGIN = 1.5
_FREE_CELLS = 2**9  # Up to this many sets times terms times environments cost little more than one.


@dataclass(frozen=True, eq=False)
class Selection:
    """Sets of terms, (R, m).

    Attributes
    ----------
    trusted : the terms that nothing speaks against; the evidence on each term is given these
    refuted : the spurious terms. A term that is neither is in doubt.
    kept : the terms of the regression
    strength : the evidence that decided each term's status, or 0 if that of its factors did
    """

    trusted: np.ndarray
    refuted: np.ndarray
    kept: np.ndarray
    strength: np.ndarray
    evidence: Evidence


@dataclass(frozen=True, eq=False)
class Rule:
    """The rule on one scatter, whose single replicate serves any number of sets, or on a scatter for each set."""

    terms: Terms
    scatter: Scatter
    corrections: Corrections
    sparse: bool = False
    _known: dict[bytes, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    def weigh(self, members: np.ndarray) -> Evidence:
        """On one scatter, no set is weighed twice; and if there are few sets, they are all weighed at once."""
        if len(self.scatter) > 1:
            return Evidence.of(self._weighed(members))
        keys = [own.tobytes() for own in members]
        if fresh := {key: own for key, own in zip(keys, members, strict=True) if key not in self._known}:
            fresh |= {own.tobytes(): own for own in self.few_sets}
            self._known.update(zip(fresh, self._weighed(np.array([*fresh.values()])), strict=True))
        return Evidence.of(np.array([self._known[key] for key in keys]))

    @cached_property
    def few_sets(self) -> np.ndarray:
        """Every set, if weighing them all costs little more than weighing one; or else none."""
        size = len(self.terms)
        if size * self.scatter.sizes.size << size > _FREE_CELLS:
            return np.zeros((0, size), dtype=bool)
        return self.terms.with_lower(members_of(np.arange(1 << size), size))

    def _weighed(self, members: np.ndarray) -> np.ndarray:
        step, found = sets_at_once(self.scatter), []
        for start in range(0, len(members), step):
            at = slice(start, start + step)
            found.append(weigh(self.terms, self.scatter.take(at), members[at], self.corrections))
            tick()
        return np.concatenate(found)

    @property
    def refutation(self) -> float:
        return REFUTATION + np.log(max(len(self.terms), 1))

    def doubt(self, evidence: Evidence, members: np.ndarray) -> np.ndarray:
        """The evidence that puts each term in doubt. Where several are spurious, a disturbed one is suspect sooner."""
        refuted = np.count_nonzero(~members & (self._own(evidence.spurious, members) > REFUTATION), axis=1)[:, None]
        return np.where(evidence.disturbed, DOUBT / np.maximum(refuted, 1) ** 2, DOUBT)

    def weak(self, evidence: Evidence) -> np.ndarray:
        return self.sparse & (evidence.gain <= self.terms.prices)

    def objection(self, evidence: Evidence, members: np.ndarray) -> np.ndarray:
        """Positive for each term that should not be trusted, and largest for the one to drop first.

        A sparse fit takes a term only at its price, and the less the term gains, the less it takes to drop it.
        """
        if not self.sparse:
            return evidence.spurious - self.doubt(evidence, members)
        surplus = evidence.gain - self.terms.prices
        against = np.maximum(evidence.spurious, np.minimum(evidence.outcome, evidence.spurious + DOUBT))
        return np.where(self.weak(evidence), 1e3 - surplus, against + _SPARSE_MARGIN - np.log1p(np.abs(surplus)))

    def settle(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From each set, drop the worst term or else add the best quarter of the others, until nothing moves.

        Terms that predict nothing hardly change the evidence on the others, so they move together. Returns the sets,
        and the evidence against each term there.
        """
        members, drops, against = members.copy(), np.zeros(members.shape, dtype=int), np.zeros(members.shape)
        active = np.arange(len(members) if members.size else 0)
        while active.size:
            own, scatter = members[active], self.scatter.take(active)
            evidence = (self if scatter is self.scatter else replace(self, scatter=scatter)).weigh(own)
            scores, against[active] = self.objection(evidence, own), evidence.spurious
            idle = (evidence.gain < self.terms.prices / 2) & (not self.sparse)
            worst = np.where(own, scores, -np.inf)
            first = worst == worst.max(axis=1, keepdims=True, initial=0)
            leaving = own & self.terms.with_higher((worst > 0) & (first | idle))
            # A term that has left twice stays out, which ends any cycle.
            waiting = ~own & (scores <= 0) & (drops[active] < 2) & ~self.terms.needing(~own)
            ranked = np.sort(np.where(waiting & ~idle, scores, np.inf), axis=1)
            last = np.take_along_axis(ranked, np.sum(waiting & ~idle, axis=1, keepdims=True) // 4, axis=1)
            entering = waiting & (scores <= last) & (~idle | np.isinf(last))
            moves = np.where(leaving.any(axis=1, keepdims=True), leaving, entering)
            members[active], drops[active] = own ^ moves, drops[active] + leaving
            active = active[moves.any(axis=1)]
        return members, against

    def conclude(self, trusted: np.ndarray) -> Selection:
        """Each term's status, given the trusted terms. A product or a power goes with its factors."""
        evidence = self.weigh(trusted)
        against = evidence.spurious
        refuted, kept = self.refuted(against, trusted), self.kept(against, trusted)
        return Selection(trusted, refuted, kept, self._own(against, trusted), evidence)

    def refuted(self, against: np.ndarray, trusted: np.ndarray) -> np.ndarray:
        return self.terms.with_higher(~trusted & (self._own(against, trusted) > self.refutation))

    def kept(self, against: np.ndarray, trusted: np.ndarray) -> np.ndarray:
        return trusted if self.sparse else ~self.refuted(against, trusted)

    def _own(self, against: np.ndarray, members: np.ndarray) -> np.ndarray:
        """The evidence against each term, or 0 for a product or a power of a term that is out."""
        return against * ~self.terms.needing(~members)
