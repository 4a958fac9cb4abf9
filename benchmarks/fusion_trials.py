"""A simulated trial with external data: one-sided error, average effects, several sources and overlap."""

import os

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special, stats

from benchmarks.common import run, table
from causalstats.fusion import MatrixWeighted

SEED = int(os.environ.get("SEED", "2027"))
SCALE = float(os.environ.get("SCALE", "1"))
DRIFTS = (-10, -5, -3, -2, -1, 0, 1, 2, 3, 5, 10)
SEVERAL = (  # The kind of source, the covariates, each source's rows, and whether the treatment is declared.
    ("external controls", 3, 400, False),
    ("confounded", 0, 400, False),
    ("confounded", 3, 400, False),
    ("confounded", 3, 400, True),
    ("confounded", 3, 3000, False),
    ("confounded", 3, 3000, True),
)
OUTCOMES = {  # The family, the controls' mean, and the effect at which power is measured.
    "continuous, controls' sd doubled": ("gaussian", 0.0, 0.7),
    "binary, logistic": ("binomial", 0.4, 0.2),
    "binary, linear": ("gaussian", 0.4, 0.2),
    "binary with a risk of 0.1, logistic": ("binomial", 0.1, 0.15),
}


def one_sided():
    """Each repeat has one of the drifts. Its p-value is compared with that of the same trial without any drift."""
    lines = []
    for name, (family, mean, effect) in OUTCOMES.items():
        for controls in (100, 67, 40):
            rng, treat, found = np.random.default_rng([SEED, controls]), np.arange(200) >= controls, []
            binary, arms = name.startswith("binary"), np.array([controls, 200 - controls])
            error = np.sqrt(np.sum((mean * (1 - mean) if binary else np.array([4, 1])) / arms))
            for repeat in range(repeats_of(2000)):
                drift, powered = error * DRIFTS[repeat % len(DRIFTS)], repeat % 5 == 0
                registry = _outcomes(rng, np.full(800, mean + drift), binary, 2.0)
                for shift in (0.0, effect)[: 1 + powered]:
                    trial = _outcomes(rng, mean + shift * treat, binary, 2.0 - treat)
                    fit = _two_arms(trial, treat, registry, family)
                    pvalue = float(fit.t_test([0, 1], alternative="larger").pvalue)
                    gap = (
                        abs(fit.pvalues[1] - _two_arms(trial, treat, trial[::-1], family).pvalues[1]) if powered else 0
                    )
                    found.append([shift > 0, pvalue, _welch(trial, treat, family), gap])
            powered, ours, theirs, gap = np.transpose(found)
            null = powered == 0
            rates = [100 * np.mean(test) for own in (ours, theirs) for test in (own[null] < 0.025, own[null] > 0.975)]
            power = [np.mean(own[~null] < 0.025) for own in (ours, theirs)]
            lines.append([name, f"{arms[1] / controls:.0f}:1", *rates, *power, gap.max()])
    headers = ["outcome", "arms", "benefit %", "harm %", "own test: benefit %", "harm %", "power", "own test's"]
    table("200 patients and 800 external controls", [*headers, "largest change in p"], lines)


def kinds():
    plan = MatrixWeighted.plan(
        200,
        800,
        effect=0.38,
        treated=0.75,
        controls_only=True,
        bias=np.array(DRIFTS) / 37.5**0.5,
        reps=20_000,
        seed=SEED,
    )
    columns = [f"{kind}{name}" for name in ("one_sided_error", "power") for kind in ("", "leaning_", "borrowed_")]
    rows = [
        [drift, *(100 * own), ratio]
        for drift, own, ratio in zip(
            DRIFTS, plan[columns].to_numpy(), plan["rmse"] / plan["experiment_rmse"], strict=True
        )
    ]
    headers = [f"{name}, {kind} %" for name in ("error", "power") for kind in ("valid", "leaning", "borrowed")]
    table("Each kind of interval: 150 treated, 50 controls, 800 external", ["drift", *headers, "RMSE ratio"], rows)


def conflict():
    lines = []
    for size, controls, sds in (
        (0, 40, (2, 1)),
        (0, 40, (1, 2)),
        (3, 40, (2, 1)),
        (3, 40, (1, 2)),
        (10, 40, (2, 1)),
        (10, 100, (1, 1)),
    ):
        rng, treat, found = np.random.default_rng([SEED, size]), 1.0 * (np.arange(200) >= controls), []
        for _ in range(repeats_of(400)):
            own, other = (
                np.column_stack([np.ones(len(arm)), arm, rng.normal(size=(len(arm), size))])
                for arm in (treat, np.zeros(800))
            )
            model = MatrixWeighted(
                (rng.normal(size=200) * np.array(sds)[treat.astype(int)], own), (sds[0] * rng.normal(size=800), other)
            )
            found.append(
                [model.fit("interventional", kind).conflict_test.pvalue < 0.05 for kind in (None, "nonrobust")]
            )
        lines.append([size, f"{200 // controls - 1}:1", "{} and {}".format(*sds), *(100 * np.mean(found, axis=0))])
    table(
        "The conflict test rejects, %, at 5% with no bias",
        ["covariates", "arms", "sd of controls and treated", "default", "nonrobust"],
        lines,
    )


def effects():
    """The true log odds and means are curved, and have an interaction that the model lacks."""
    population, lines = _patients(np.random.default_rng(0), 2_000_000), []
    for family, scale, by in (
        ("gaussian", "difference", None),
        ("gaussian", "difference", "sex"),
        ("binomial", "difference", None),
        ("binomial", "ratio", None),
        ("binomial", "odds_ratio", None),
        ("binomial", "difference", "sex"),
        ("poisson", "ratio", None),
    ):
        groups = [population] if by is None else [own for _, own in population.groupby(by)]
        link = {"difference": lambda mean: mean, "ratio": np.log, "odds_ratio": special.logit}[scale]
        means = link(np.array([[_true_mean(own.assign(arm=arm), family).mean() for arm in "abc"] for own in groups]))
        truth, rng, found = (means[:, 1:] - means[:, :1]).ravel(), np.random.default_rng(SEED), []
        truth = truth if scale == "difference" else np.exp(truth)
        for repeat in range(repeats_of(500)):
            trial, registry = (
                _with_outcome(rng, own, family) for own in (_patients(rng, 400), _patients(rng, 800).assign(arm="a"))
            )
            effect = (
                MatrixWeighted.from_formula("y ~ arm + x + sex", trial, registry, family=family)
                .fit()
                .average_effect("arm", scale, by)
            )
            limits = effect.conf_int()
            gap = (
                np.abs(effect.interventional.means - _standardised(trial, family)).max()
                if by is None and repeat < 50
                else 0.0
            )
            errors = [own.params - truth for own in (effect, effect.interventional)]
            found.append([(limits[0] <= truth) & (truth <= limits[1]), *np.square(errors), np.full(len(truth), gap)])
        covered, ours, own, _ = np.mean(found, axis=0)
        lines.append(
            [
                family,
                scale,
                by or "",
                100 * covered.min(),
                100 * covered.max(),
                np.sqrt(ours.sum() / own.sum()),
                np.max(found, axis=0)[3, 0] if by is None else "",
            ]
        )
    headers = [
        "family",
        "scale",
        "by",
        "least coverage %",
        "most %",
        "RMSE with borrowing / without",
        "gap to statsmodels",
    ]
    table("400 patients in three arms, and 800 external controls", headers, lines)


def sources():
    """The bias is in the level of external controls, or in the effect of a confounded treatment."""
    lines = []
    for design, covariates, size, named in SEVERAL:
        rng, found, at = np.random.default_rng([SEED, size]), {}, int(design == "confounded")
        for _ in range(repeats_of(200)):
            trial, *others = (
                _sample(rng, rows, covariates, design * (rows != 200)) for rows in (200, size, size, size)
            )
            merged = tuple(np.concatenate(parts) for parts in zip(*others[:2], strict=True))
            samples = {"told": merged} | {("one", bias): _biased(others, (0, 0, bias), at) for bias in (3, 5, 10, 50)}
            samples |= {("all", bias): _biased(others, (bias,) * 3, at) for bias in (1.5, 2, 2.5, 3, 4)}
            fits = {
                key: MatrixWeighted(trial, own, treatment=1 if named else None).fit() for key, own in samples.items()
            }
            for key, fit in (fits | {"alone": fits["told"].interventional}).items():
                errors = fit.params[1:] - (np.arange(1 + covariates) > 0)
                found[key] = found.get(key, 0) + np.array([errors[0] ** 2, errors @ errors])
        shared = np.max([value for key, value in found.items() if key[0] == "all"], axis=0) / found["alone"]
        ratios = [
            found["told"] / found["alone"],
            *(found["one", bias] / found["told"] for bias in (3, 5, 10, 50)),
            shared,
        ]
        cells = [f"{own:.2f}" + f" ({summed:.2f})" * bool(covariates) for own, summed in ratios]
        lines.append([design + ", treatment= given" * named, covariates, size, *cells])
    headers = ["sources", "covariates", "rows each", "told", *(f"one biased by {bias}" for bias in (3, 5, 10, 50))]
    table("Three sources: the effect's squared error (and that of all slopes)", [*headers, "all alike, worst"], lines)


def studies():
    """Ten studies of 60 controls, whose means vary about the trial's own, which is one more draw."""
    lines = []
    for spread in (0.0, 0.1, 0.3, 0.6):
        rng, found = np.random.default_rng(SEED), []
        for _ in range(repeats_of(200)):
            samples = [
                _sample(rng, 60 if number else 80, 0, "external controls" if number else "") for number in range(11)
            ]
            trial, *others = ((endog + rng.normal(0, spread), exog) for endog, exog in samples)
            fit = MatrixWeighted(trial, others).fit()
            low, high = fit.borrowed.conf_int()[1]
            found.append(
                [fit.params[1] ** 2, fit.interventional.params[1] ** 2, low < 0 < high, fit.between_study_sd.iloc[0]]
            )
        ours, alone, covered, estimated = np.mean(found, axis=0)
        lines.append([spread, estimated, ours / alone, 100 * covered])
    table(
        "Ten small studies",
        ["between-study sd", "its mean estimate", "squared error / experiment's", "borrowed interval covers %"],
        lines,
    )


def overlap():
    """The outcome is curved in x. 600 external controls are like the trial's, and 600 more are not."""
    lines = []
    for name, far in {
        "x ~ N(6, 1)": lambda rng: rng.normal(6, 1, 600),
        "x ~ N(0, 4)": lambda rng: rng.normal(0, 4, 600),
    }.items():
        rng, found = np.random.default_rng(SEED), []
        for _ in range(repeats_of(300)):
            x, treat = np.append(rng.normal(size=750), far(rng)), np.arange(1350) < 100
            exog, endog = np.column_stack([np.ones(1350), treat, x]), x + 0.15 * x**2 + rng.normal(size=1350)
            every, near = (
                MatrixWeighted((endog[:150], exog[:150]), (endog[150:end], exog[150:end])) for end in (None, 750)
            )
            fits = [near.fit("interventional"), near.fit(), every.fit(), every.fit(trim=False)]
            found.append([fit.params[1] ** 2 for fit in fits])
        lines.append([name, *np.sqrt(np.mean(found, axis=0)[1:] / np.mean(found, axis=0)[0])])
    table(
        "RMSE over the experiment's",
        ["the other rows", "comparable rows alone", "all rows", "all rows, trim=False"],
        lines,
    )


def repeats_of(count):
    return max(int(count * SCALE), 2)


def _outcomes(rng, means, binary, sd):
    return 1.0 * (rng.random(len(means)) < means) if binary else rng.normal(means, sd)


def _two_arms(trial, treat, registry, family):
    columns = [np.column_stack([np.ones(len(arm)), arm]) for arm in (treat, np.zeros(len(registry)))]
    return MatrixWeighted((trial, columns[0]), (registry, columns[1]), family=family).fit()


def _welch(outcomes, treat, family):
    """The one-sided p-value of Welch's test, or Wald's of the log odds ratio, with halves for an empty cell."""
    if family == "gaussian":
        return stats.ttest_ind(outcomes[treat], outcomes[~treat], equal_var=False, alternative="greater").pvalue
    cells = np.bincount((2 * treat + outcomes).astype(int), minlength=4)
    cells = cells + 0.5 * (cells == 0).any()
    return special.ndtr(-(np.log(cells) @ [1, -1, -1, 1]) / np.sqrt(np.sum(1 / cells)))


def _patients(rng, rows):
    return pd.DataFrame(
        {
            "arm": rng.choice(list("abc"), rows, p=[0.25, 0.5, 0.25]),
            "x": rng.normal(size=rows),
            "sex": rng.integers(0, 2, rows),
        }
    )


def _true_mean(frame, family):
    x, dose = frame["x"], frame["arm"].map({"a": 0.0, "b": 1.0, "c": 0.5})
    eta = -0.6 + 0.5 * x + 0.5 * np.abs(x) + dose * (0.3 - 0.6 * x + 0.5 * frame["sex"])
    return {"gaussian": 2 * eta, "binomial": special.expit(eta), "poisson": np.exp(eta / 2)}[family]


def _with_outcome(rng, frame, family):
    mean = _true_mean(frame, family)
    return frame.assign(y=rng.poisson(mean) if family == "poisson" else _outcomes(rng, mean, family == "binomial", 1.0))


def _standardised(trial, family):
    fit = smf.glm("y ~ arm + x + sex", trial, family=getattr(sm.families, family.capitalize())()).fit(tol=1e-12)
    return [fit.predict(trial.assign(arm=arm)).mean() for arm in "abc"]


def _sample(rng, rows, covariates, design):
    """No effect, and unit noise. The experiment's effect has a standard error of 0.02 ** 0.5 with 200 rows."""
    treat = np.zeros(rows) if design == "external controls" else np.arange(rows) % 2
    exog = np.column_stack([np.ones(rows), treat, rng.normal(size=(rows, covariates))])
    return exog[:, 2:].sum(axis=1) + rng.normal(size=rows), exog


def _biased(samples, biases, column):
    return [
        (endog + bias * 0.02**0.5 * exog[:, column], exog) for bias, (endog, exog) in zip(biases, samples, strict=True)
    ]


if __name__ == "__main__":
    run(one_sided, kinds, conflict, effects, sources, studies, overlap)
