"""CoCo's search for the set of causes: screen many sets roughly, then judge the leaders on the rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from causalstats.environments.invariance import Noise
from causalstats.environments.judging import Verdict, decide
from causalstats.environments.local_search import local_search
from causalstats.environments.pooling import Pooled, pool
from causalstats.environments.screening import Candidates, Screen
from causalstats.environments.task import Support, Task
from causalstats.inference.scores import Point, scores_at

MOST_ENUMERATED = 20
"""Free terms up to which every subset is scored."""
_QUICK_TO_ENUMERATE = 14
_SHORTLIST = {True: 24, False: 8}  # By whether the outcome is Gaussian: other families read the rows for every fit.
_ROUNDS = 4


@dataclass(frozen=True, eq=False)
class Bench:
    """Gives verdicts on the task's own rows, and remembers them.

    ``centre`` serves the bootstrap: a set, and the chance part of its scores in the data that were resampled.
    """

    task: Task
    centre: tuple[Support, np.ndarray] | None = None
    verdicts: dict[Support, Verdict] = field(default_factory=dict)

    def __call__(self, support: Support, _: object = None) -> Verdict:
        if support not in self.verdicts:
            columns = self.task.columns(support)
            fit = pool(self.task.design, columns, self.dispersion)
            noise = partial(Noise.of_rows, self.task.design, columns, fit)
            self.verdicts[support] = Verdict(self.task, support, self.centred(support, fit), noise)
        return self.verdicts[support]

    def centred(self, support: Support, fit: Pooled) -> Pooled:
        """A replicate's scores vary about those of the sample, not about 0 (Hall and Horowitz, 1996)."""
        if self.centre is None or self.centre[0] != support or self.centre[1].shape != fit.gradients.shape[1:]:
            return fit
        return replace(fit, gradients=fit.gradients - self.centre[1])

    @cached_property
    def dispersion(self) -> float:
        """Counts that vary more than Poisson's law says would otherwise make every column look worth its price."""
        design = self.task.design
        if design.layout.family != "poisson":
            return 1.0
        return max(pool(design, np.arange(self.task.width)).deviance[0] / (design.nobs - self.task.width), 1.0)

    def screen(self, pilot: Support, inflation: float) -> Screen:
        """Least squares with the pilot's weights; for another family, the quadratic approximation at the pilot."""
        task, design, fit = self.task, self.task.design, self(pilot).fit
        if task.gaussian:
            weights = fit.weights[0] / fit.weights.max()
            return Screen(
                task, (design.grams * weights[:, None, None])[None], design.samples.counts, weights, inflation
            )
        coefficients = np.zeros((design.layout.outputs, task.width))
        coefficients[:, task.columns(pilot)] = fit.coefficients.reshape(len(coefficients), -1)
        (sums,) = scores_at(design, [Point(np.arange(task.width), coefficients, curvature=True)], clustered=False)
        flat = coefficients.ravel()
        grams = np.pad(sums.hessian, ((0, 0), (0, 1), (0, 1)))
        grams[:, -1, :-1] = grams[:, :-1, -1] = sums.hessian @ flat + sums.total
        grams[:, -1, -1] = sums.pearson + (grams[:, -1, :-1] + sums.total) @ flat
        return Screen(task, grams[None], design.samples.counts, np.ones(len(grams)), inflation)


@dataclass(frozen=True, eq=False)
class Selection:
    """The chosen set, and how the candidates were found."""

    bench: Bench
    support: Support
    exhaustive: bool
    screen: Screen
    candidates: Candidates

    @property
    def verdict(self) -> Verdict:
        return self.bench(self.support)


def select(bench: Bench, exhaustive: bool) -> Selection:
    """Screen, judge, and screen again while the leader changes what the screen should assume."""
    task = bench.task
    # A long enumeration runs once, last, when quick searches have settled the weights.
    quick = exhaustive and len(task.terms) <= _QUICK_TO_ENUMERATE
    pilot, inflation = (task.everything if task.gaussian else ()), 1.0
    first: list[Support] = []
    for _ in range(_ROUNDS):
        screen = bench.screen(pilot, inflation)
        selection = _round(bench, screen, quick, first)
        leader, judged = selection.verdict, [own for own in bench.verdicts.values() if own.tested]
        measured = leader if len(leader.columns) else max(judged, key=lambda own: len(own.columns))
        found = max(measured.noise.inflation(measured.fit), 1.0)
        ratios = np.log(leader.fit.weights / bench(pilot).fit.weights)
        settled = np.ptp(ratios) < 0.4 if task.gaussian else pilot == selection.support
        first = [selection.support]
        if settled and found < 1.25 * inflation:
            break
        pilot, inflation = selection.support, found
    return _round(bench, screen, True, first) if exhaustive and not quick else selection


def _round(bench: Bench, screen: Screen, exhaustive: bool, first: list[Support]) -> Selection:
    terms = len(bench.task.terms)
    candidates = screen.coarse(2**terms).every_subset(np.arange(terms)) if exhaustive else local_search(screen)
    (support,) = decide(bench.task, bench, candidates, first, 1, _SHORTLIST[bench.task.gaussian])
    return Selection(bench, support, exhaustive, screen, candidates)
