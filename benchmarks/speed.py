"""Every family, estimator and feature, beside the fastest peer: ``python -m benchmarks.speed [part ...]``."""

import subprocess
import sys
import warnings
from functools import partial

import numpy as np
import statsmodels.api as sm
import statsmodels.formula.api as smf

import causalstats as cs
from benchmarks.common import peak_bytes, run, seconds, table
from benchmarks.speed_inputs import OUTCOMES, SEED, Problem, classes

RIVALS = (cs.IRM, cs.VREx, cs.RVP, cs.CausalDantzig, cs.ICP, cs.AnchorRegression, cs.EILLS)
JOBS = (cs.ERM, cs.CoCo, "adaptive")
RACE = ["", "Ours, ms", "Peer", "Peer, ms", "Times faster"]
timed = partial(seconds, budget=0.2, most=20)


def families():
    for shape in ((300, 3, 2), (50_000, 15, 5)):
        rows = []
        for outcome in OUTCOMES:
            problem = Problem(*shape, outcome)
            peers = {name: timed(peer) for name, peer in problem.peers().items()}
            name, least = min(peers, key=peers.get), min(peers.values())
            calls = [partial(way, job) for job in _jobs(outcome) for way in (problem.arrays, problem.from_formula)]
            ratios = _padded([least / timed(call) for call in calls], 6)
            rows.append([outcome, 1e3 * peers["statsmodels"], name, 1e3 * least, *ratios])
        headers = ["", "statsmodels, ms", "Fastest peer", "Its ms"]
        headers += [f"{_name(job)}, {way}" for job in JOBS for way in ("arrays", "formula")]
        table(f"Times faster than the fastest peer: {_size(*shape)}", headers, rows)


def replicates():
    shape, rows = (5000, 12, 5), []
    for outcome in OUTCOMES:
        problem = Problem(*shape, outcome)
        name, peer = _fastest(problem.peers())
        ratios = [peer / _replicate(problem.arrays(job)) for job in _jobs(outcome)]
        rows.append([outcome, name, 1e3 * peer, *_padded(ratios, 3)])
    table(
        f"Replicates in the time of one fit by the peer: {_size(*shape)}",
        ["", "Peer", "Peer, ms", *map(_name, JOBS)],
        rows,
    )


def estimators():
    for shape in ((200, 3, 2), (20_000, 100, 4), (1_000_000, 30, 4)):
        problem, rows = Problem(*shape), []
        arrays, summary = timed(problem.statsmodels), timed(partial(_summary, partial(_ols, problem)))
        for estimator in (cs.CoCo, cs.ERM, *RIVALS, "adaptive", "ridge", "lasso"):
            fit = partial(problem.arrays, estimator)
            ratios = arrays / timed(fit), summary / timed(partial(_summary, partial(problem.from_formula, estimator)))
            rows.append([_name(estimator), *ratios, arrays / _replicate(fit()), peak_bytes(fit) / problem.x.nbytes])
        title = f"Times faster than OLS, at {1e3 * arrays:,.1f} and {1e3 * summary:,.0f} ms: {_size(*shape)}"
        table(title, ["", "Arrays", "Formula and summary", "One replicate", "Memory / data"], rows)


def long():
    problem = Problem(1_000_000, 30, 4, "Logistic")
    peers = problem.peers() | {"statsmodels' GLM": lambda: sm.GLM(problem.y, problem.x, sm.families.Binomial()).fit()}
    peers["statsmodels' Logit"] = peers.pop("statsmodels")
    rows = [[name, timed(peer)] for name, peer in peers.items()]
    rows += [[_name(job), timed(partial(problem.arrays, job))] for job in JOBS]
    table(f"A logistic fit: {_size(1_000_000, 30, 4)}", ["", "Seconds"], rows)


def sites():
    import pyfixest

    rows = []
    for outcome, count, more in (
        ("Gaussian", 200, ""),
        ("Gaussian", 200, " + C(env)"),
        ("Gaussian", 5000, ""),
        ("Gaussian", 5000, " + C(env)"),
        ("Poisson", 200, " + C(env)"),
    ):
        problem, fit = (
            Problem(100_000, 10, count, outcome),
            pyfixest.feols if outcome == "Gaussian" else pyfixest.fepois,
        )
        peer = partial(fit, problem.formula + " | env", problem.frame, vcov="iid")
        peer()  # The first call compiles.
        rows.append(
            _race(f"{outcome}, {count:,} sites{more}", partial(problem.from_formula, cs.CoCo, more), pyfixest=peer)
        )
    table("CoCo beside one regression with absorbed levels: 100,000 rows, 10 columns", RACE, rows)


def features():
    for shape in ((2000, 4, 3), (100_000, 12, 5)):
        rows = [row for part in (_covariances, _outcomes, _learners) for row in part(shape)]
        table(f"Features: {_size(*shape)}", RACE, rows)


def _covariances(shape):
    import pyfixest

    plain = Problem(*shape)
    feols = partial(pyfixest.feols, plain.formula, plain.frame)
    feols()  # The first call compiles.
    yield _race(
        "ERM, HC0",
        lambda: cs.ERM(plain.y, plain.x, plain.env).fit(cov_type="HC0").conf_int(),
        statsmodels=partial(plain.statsmodels, cov_type="HC0"),
    )
    for label, estimator, options, peer in (
        ("weights and HC2", cs.ERM, {"weights": "weight"}, partial(feols, "HC2", weights="weight")),
        ("CR2; the peer's is CR1", cs.ERM, {"clusters": "firm"}, partial(feols, {"CRV1": "firm"})),
        ("CR2; the peer's is CR1", cs.CoCo, {"clusters": "firm"}, partial(feols, {"CRV1": "firm"})),
        ("two-way clusters", cs.ERM, {"clusters": ["firm", "year"]}, partial(feols, {"CRV1": "firm+year"})),
    ):
        yield _race(f"{_name(estimator)}, {label}", partial(plain.from_formula, estimator, **options), pyfixest=peer)


def _outcomes(shape):
    plain, binary, counts, times = (Problem(*shape, own) for own in ("Gaussian", "Logistic", "Poisson", "Survival"))
    frame, years = plain.frame, plain.frame["weight"].to_numpy()

    def logit():
        return smf.logit(binary.formula, binary.frame).fit(disp=False)

    yield _race(
        "CoCo, rates",
        partial(counts.arrays, cs.CoCo, exposure=years),
        statsmodels=lambda: sm.Poisson(counts.y, counts.x, exposure=years).fit(disp=False),
    )
    yield _race("get_margeff", binary.from_formula(cs.ERM).get_margeff, statsmodels=logit().get_margeff)
    ours, peer = (partial(_prediction, own, frame) for own in (plain.from_formula(cs.CoCo), _ols(plain)))
    yield _race("get_prediction", ours, statsmodels=peer)
    yield _race(
        "CoCo and 100 survival curves",
        lambda: times.from_formula(cs.CoCo).survival_function(times.frame[:100]),
        **times.peers(),
    )
    yield _race("Anchor regression, logistic", partial(binary.arrays, cs.AnchorRegression), **binary.peers())
    sources = frame[: plain.split], [frame[plain.split + own :: 3] for own in range(3)]
    yield _race(
        "Fusion, three sources",
        lambda: cs.MatrixWeighted.from_formula(plain.formula, *sources).fit().conf_int(),
        statsmodels=partial(_ols, plain),
    )
    yield _race(
        "Fusion and an average effect",
        lambda: binary.from_formula("adaptive", treatment="x1").average_effect().conf_int(),
        statsmodels=lambda: logit().get_margeff(),
    )


def _learners(shape):
    from sklearn.ensemble import HistGradientBoostingRegressor

    from causalstats.sklearn import CoCoRegressor

    plain, trees = Problem(*shape), HistGradientBoostingRegressor(early_stopping=False)
    y, x, env = plain.y, plain.x[:, 1:], plain.env
    alone = {"one fit of the trees": partial(trees.fit, x, y)}
    scored = partial(plain.from_formula, "adaptive", treatment="x1", prognostic=trees)
    yield _race("Fusion, a prognostic score", scored, **alone)
    yield _race("CoCo, boosted trees", lambda: cs.CoCo(y, x, env, predictor=trees).fit(progress=False), **alone)
    yield _race("CoCoRegressor", lambda: CoCoRegressor().fit(x, y, env=env), **plain.peers())


def rivals():
    import causalicp
    from ivmodels.models.anchor_regression import AnchorRegression

    problem = Problem(2000, 10, 4)
    parts = [np.column_stack([problem.y, problem.x[:, 1:]])[problem.env == own] for own in range(4)]
    rows = [
        _race(
            "ICP, 2,000 by 10",
            partial(problem.arrays, cs.ICP),
            causalicp=partial(causalicp.fit, parts, 0, verbose=False),
        )
    ]
    for shape in ((200, 3), (20_000, 10), (400_000, 30)):
        problem = Problem(*shape, 4)
        numbers, indicators = np.random.default_rng(SEED).normal(problem.x[:, 2:4]), np.eye(4)[problem.env][:, 1:]
        for label, own in (("", None), (", and two numeric anchors", numbers)):
            ours = partial(problem.arrays, cs.AnchorRegression, anchors=own)
            anchors = indicators if own is None else np.hstack([indicators, own])
            peer = partial(AnchorRegression(gamma=4).fit, problem.x[:, 1:], problem.y, anchors)
            rows.append(_race(f"Anchor regression, {shape[0]:,} by {shape[1]}{label}", ours, ivmodels=peer))
    table("The rivals beside their own packages", RACE, rows)


def searches():
    twenty, plain, graph = Problem(2000, 20, 4), Problem(10_000, 10, 4), cs.simulate.random_graph(200, seed=SEED)
    factor, wide = plain.frame.assign(firm=plain.frame["firm"] % 200), Problem(5000, 100, 4).arrays(cs.CoCo)

    widest = Problem(13_000, 1000, 2)
    sources = [(widest.y[part], widest.x[part]) for part in (slice(3000), slice(3000, None))]

    def with_factor(formula):
        return lambda: cs.CoCo.from_formula(formula, factor, "env").fit()

    fits = {
        "CoCo, every subset of 20 columns": lambda: cs.CoCo(twenty.y, twenty.x, twenty.env).fit(search="exhaustive"),
        "ICP, 20 columns": partial(twenty.arrays, cs.ICP),
        "EILLS, 20 columns": partial(twenty.arrays, cs.EILLS),
        "ICP, 10 columns and 1,000 clusters": partial(plain.from_formula, cs.ICP, clusters="firm"),
        "CoCo, a random graph of 200 columns": lambda: cs.CoCo(graph.endog, graph.exog, graph.env).fit(progress=False),
        "CoCo, 100 replicates of 5,000 by 100": partial(wide.bootstrap, 100, progress=False),
        "CoCo, a factor with 200 levels first": with_factor(plain.formula.replace("~", "~ C(firm) +")),
        "CoCo, the same factor last": with_factor(plain.formula + " + C(firm)"),
        "CoCo, 50 classes, 10,000 by 10": partial(Problem(10_000, 10, 4, "Multinomial", classes(50)).arrays, cs.CoCo),
        "Fusion's lasso, 13,000 by 1,000": lambda: cs.MatrixWeighted(*sources).fit("lasso", progress=False),
    }
    table("Large searches", ["", "Seconds"], [[name, timed(fit)] for name, fit in fits.items()])


def growth():
    rows = []
    for outcome in ("Gaussian", "Logistic", "Ordinal", "Survival"):
        size = 100_000 if outcome == "Gaussian" else 20_000
        few, many_rows, few_sites, many_sites = (
            Problem(*shape, outcome) for shape in ((size, 8, 5), (10 * size, 8, 5), (size, 8, 20), (size, 8, 200))
        )
        for job in JOBS:
            pairs = [(partial(few.arrays, job), partial(many_rows.arrays, job))]
            pairs.append([partial(few.from_formula, job, f" + C(firm % {levels})") for levels in (5, 50)])
            if job != "adaptive":
                pairs.append((partial(few_sites.arrays, job), partial(many_sites.arrays, job)))
            factors = [measure(large) / measure(small) for small, large in pairs for measure in (timed, peak_bytes)]
            rows.append([f"{_name(job)}, {outcome.lower()}", *_padded(factors, 6)])
    headers = [f"{what}: {cost}" for what in ("Rows", "Levels", "Environments") for cost in ("time", "memory")]
    table("The factor for ten times as many", ["", *headers], rows)


def importing():
    def once(module):
        code = f"import time; import {module}; print(time.process_time())"
        return float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)

    ours, peer = (min(once(module) for _ in range(3)) for module in ("causalstats", "statsmodels.api"))
    table("Import", ["causalstats, s", "statsmodels.api, s", "Ratio"], [[ours, peer, ours / peer]])


def _race(label, ours, **peers):
    own, (name, peer) = timed(ours), _fastest(peers)
    return [label, 1e3 * own, name, 1e3 * peer, peer / own]


def _fastest(peers):
    return min(((name, timed(peer)) for name, peer in peers.items()), key=lambda pair: pair[1])


def _replicate(results):
    """The time of one replicate, in a bootstrap that lasts a few tenths of a second or has four replicates."""
    first = seconds(partial(results.bootstrap, 4, progress=False), most=1) / 4
    reps = int(min(0.5 / first, 500))
    return first if reps <= 4 else seconds(partial(results.bootstrap, reps, progress=False), most=1) / reps


def _jobs(outcome):
    """Fusion takes one linear predictor."""
    return JOBS[:2] if outcome == "Multinomial" else JOBS


def _padded(cells, width):
    return cells + [""] * (width - len(cells))


def _ols(problem):
    return smf.ols(problem.formula, problem.frame).fit()


def _summary(fit):
    return fit().summary()


def _prediction(results, frame):
    return results.get_prediction(frame).summary_frame()


def _name(estimator):
    return getattr(estimator, "__name__", "Fusion" if estimator == "adaptive" else f"Fusion, {estimator}")


def _size(rows, columns, environments):
    return f"{rows:,} rows, {columns} columns, {environments} environments"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run(families, replicates, estimators, long, sites, features, rivals, searches, growth, importing)
