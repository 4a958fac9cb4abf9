"""CoCo's default on data that are like real data: ``python -m benchmarks.default [part ...]``."""

import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf

import causalstats as cs
from benchmarks import panels, scenarios
from benchmarks.common import data_folder, run, table

FIRST_SEED = 50_000
FAMILIES = {"gaussian": sm.families.Gaussian(), "binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}
TUNNEL = "ir_1 ~ red + green + blue + current + vis_1 + ir_2 + vis_2 + ir_3"
SENSOR_RUNS = ["reference", "t_vis_1_strong", "t_ir_2_strong", "t_vis_2_strong", "t_ir_3_strong", "v_c_strong"]


def seeds(count):
    return range(FIRST_SEED, FIRST_SEED + count)


def fit(data, family="gaussian", **options):
    return cs.CoCo.from_formula("y ~ .", data, "env", family=family).fit(**options)


def percent(share):
    return f"{np.mean(share):.1%}"


def covers(limits, truth):
    limits = np.asarray(limits)
    return (limits[..., 0] <= truth) & (truth <= limits[..., 1])


def sites():
    rows = []
    for scenario in ("plain", "levels", "binary", "curved"):
        family, found, statuses = "binomial" if scenario == "binary" else "gaussian", [], []
        for seed in seeds(400):
            sim = cs.simulate.sites(scenario, seed=seed)
            exog = pd.concat([sim.exog.drop(columns="marker"), pd.get_dummies(sim.env, dtype=float)], axis=1)
            limit = (sm.Logit if scenario == "binary" else sm.OLS)(sim.endog, exog).fit(disp=False)
            fits = fit(sim.data, family), limit, cs.ERM.from_formula("y ~ .", sim.data, "env", family=family).fit()
            found.append([[own.params["treat"], *own.conf_int().loc["treat"]] for own in fits])
            statuses.append(fits[0].selection["status"][["marker", "treat"]] == ["spurious", "in doubt"])
        found, truth = np.array(found), sim.truth["treat"]
        rmse, width = np.sqrt(np.mean((found[..., 0] - truth) ** 2, axis=0)), np.median(np.diff(found[..., 1:]), axis=0)
        covered = covers(found[..., 1:], truth).T
        ratios = rmse[0] / rmse[1], width[0, 0] / width[1, 0]
        rows.append(
            [scenario, percent(covered[0]), *ratios, *map(percent, np.transpose(statuses)), percent(covered[2])]
        )
    headers = ["Scenario", "Coverage", "RMSE", "Width", "Marker excluded", "Treatment in doubt", "Pooled coverage"]
    table("Sites: the treatment's effect, with RMSE and median width over the limit's", headers, rows)


def awkward():
    cases = {
        "Effect with a spread of 0.1, 6 sites": (lambda seed: scenarios.varying_effect(seed, spread=0.1), 0.5),
        "Effect with a spread of 0.2, 6 sites": (scenarios.varying_effect, 0.5),
        "Effect with a spread of 0.2, 40 sites": (lambda seed: scenarios.varying_effect(seed, 40, 100), 0.5),
        "Mostly zero, 100 stores": (scenarios.mostly_zero, 2.4),
        "1,000 sites of 8, Gaussian": (scenarios.small_sites, 0.5),
        "1,000 sites of 8, binomial": (lambda seed: scenarios.small_sites(seed, "binomial"), 0.5),
        "1,000 sites of 8, Poisson": (lambda seed: scenarios.small_sites(seed, "poisson"), 0.5),
    }
    rows = []
    for name, (draw, truth) in cases.items():
        family, found = next((own for own in FAMILIES if own in name.lower()), "gaussian"), []
        for seed in seeds(200):
            data = draw(seed)
            fits = fit(data, family), cs.ERM.from_formula("y ~ .", data, "env", family=family).fit()
            found.append([[own.params["t"], covers(own.conf_int().loc["t"], truth)] for own in fits])
        ours, pooled = np.mean(found, axis=0)
        rows.append([name, truth, ours[0], percent(ours[1]), pooled[0], percent(pooled[1])])
    table("Awkward data", ["Data", "Truth", "Mean", "Coverage", "Pooled mean", "Pooled coverage"], rows)


def look_alikes():
    cases = {
        "Case-control, each of three causes": [
            fit(scenarios.case_control(seed), "binomial").selection for seed in seeds(200)
        ],
        "The noisy confounder": [fit(scenarios.noisy_confounder(seed)).selection.loc[["c"]] for seed in seeds(200)],
    }
    statuses = ["cause", "adjusted for", "in doubt", "spurious"]
    rows = [
        [name, *(percent(pd.concat(own)["status"] == status) for status in statuses)] for name, own in cases.items()
    ]
    table("Causes that look like effects", ["Term", *statuses], rows)


def graphs():
    models = {f"EILLS, {rows:,} rows each": (cs.simulate.eills, (rows,)) for rows in (150, 300, 1000)}
    for columns, rows in ((10, 150), (12, 150), (20, 150), (12, 500), (10, 2000), (20, 2000)):
        models[f"Random graphs, {columns} columns, {rows:,} rows each"] = (cs.simulate.random_graph, (columns, rows))
    rows = []
    for name, (simulate, arguments) in models.items():
        found = []
        for seed in seeds(300):
            sim = simulate(*arguments, seed=seed)
            results, truth = fit(sim.data), sim.truth[sim.causes]
            errors = [np.linalg.norm(own[sim.causes] - truth) for own in (results.params, results.pooled_params)]
            kept = not set(results.excluded) & set(sim.causes)
            found.append([covers(results.conf_int().loc[sim.causes], truth).mean(), kept, *errors])
        covered, kept, *errors = np.mean(found, axis=0)
        rows.append([name, percent(covered), percent(kept), *errors])
    table("Graphs: the causes' effects", ["Model", "Coverage", "All causes kept", "Error", "Pooled error"], rows)


def unit_tests():
    rows = []
    for example in (1, 2, 3):
        family, found = "gaussian" if example == 1 else "binomial", []
        for seed in seeds(20):
            train, test = scenarios.unit_test(example, seed)
            causes = sm.OLS(train["y"], sm.add_constant(train.filter(like="x"))).fit()
            pooled = sm.OLS(train["y"], sm.add_constant(train.filter(regex="[xz]"))).fit()
            guesses = [fit(train, family).predict(test)]
            guesses += [own.predict(sm.add_constant(test[own.params.index[1:]])) for own in (causes, pooled)]
            found.append([np.mean((test["y"] - (own if example == 1 else own > 0.5)) ** 2) for own in guesses])
        rows.append([example, family, *(f"{own:.3f}" for own in np.mean(found, axis=0))])
    table("InvarianceUnitTests: test error", ["Example", "Family", "CoCo", "Told the causes", "Pooled"], rows)


def light_tunnel():
    if (folder := data_folder()) is None:
        return
    data = pd.read_csv(folder / "chamber_lt.csv.gz").query("environment in @SENSOR_RUNS")
    results, alone = cs.CoCo.from_formula(TUNNEL, data, "environment").fit(), smf.ols("ir_1 ~ red + green + blue", data)
    found = results.selection[["status"]].assign(ours=results.params, pooled=results.pooled_params)
    found = found.assign(alone=alone.fit().params).reset_index()
    table("The light tunnel", ["Term", "Status", "CoCo", "Pooled", "On the colours alone"], found.to_numpy().tolist())


def left_out_loss(estimator, own, seed=None):
    """The mean deviance in each environment of a fit to the others. A leak is shuffled where it is predicted."""
    rng, losses = np.random.default_rng(seed), []
    for label, test in own.data.groupby("env"):
        test = test.assign(leak=rng.permutation(test["leak"])) if "leak" in test else test
        results = estimator.from_formula(
            own.formula, own.data[own.data["env"] != label], "env", family=own.family
        ).fit()
        losses.append(FAMILIES[own.family].deviance(test["y"].to_numpy(), results.predict(test).to_numpy()) / len(test))
    return np.mean(losses)


def real_data(title, sets):
    rows, ratios = [], []
    for own in sets:
        pooled = cs.ERM.from_formula(own.formula, own.data, "env", family=own.family).fit()
        leaky = panels.with_leak(own, np.std(own.data["y"] - pooled.predict()), FIRST_SEED)
        losses = [left_out_loss(cs.CoCo, own), *(left_out_loss(one, leaky, FIRST_SEED) for one in (cs.CoCo, cs.ERM))]
        ratios.append(np.array(losses) / left_out_loss(cs.ERM, own))
        status = cs.CoCo.from_formula(own.formula, own.data, "env", family=own.family).fit().selection["status"]
        counts = [f"{np.sum(status == one)} of {len(status)}" for one in ("spurious", "in doubt")]
        rows.append([own.name, own.data["env"].nunique(), *counts, *(f"{one:.3f}" for one in ratios[-1])])
    rows.append(["Geometric mean", "", "", "", *(f"{one:.3f}" for one in np.exp(np.log(ratios).mean(axis=0)))])
    table(title, ["Data", "Environments", "Excluded", "In doubt", "CoCo", "CoCo, leak", "Pooled, leak"], rows)


def development():
    real_data("Left-out loss over pooled regression's: data that were in view", panels.development())


def further():
    real_data("Left-out loss over pooled regression's: further data", panels.further())


def held_out():
    real_data("Left-out loss over pooled regression's: data chosen afterwards", panels.held_out())


if __name__ == "__main__":
    warnings.simplefilter("ignore", cs.IdentificationWarning)
    run(sites, awkward, look_alikes, graphs, unit_tests, light_tunnel, development, further, held_out)
