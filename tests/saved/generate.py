"""Write one saved file for each kind of result, with the numbers expected of it: python -m tests.saved.generate

The files pin the format. Once a format is released its files must keep opening, so run this only for a new format.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn.linear_model import Ridge

import causalstats as cs
from causalstats.fusion.anchored import recast
from causalstats.results import Results
from causalstats.storage import FORMAT
from tests.data.cases import COCO, COVARIATES, ERM, FUSION, NETWORK, Estimator, study, with_value

FOLDER = Path(__file__).parent
NEW = pd.DataFrame(
    {"x": [0.5, 2.0, np.nan], "k": [1, 3, 2], "g": ["c", "a", "b"], "flag": [True, False, True], "z": [-1.0, 4.0, 0.0]}
).assign(const=1.0)


def fits():
    """A result of every kind, by name."""
    data = with_value(study(), "x", [3], np.nan)
    dated = data.assign(site=pd.to_datetime(data.site, unit="D"), event=data.event.map({0: "no", 1: "yes"}))
    results = {
        "coco": COCO.fit(dated, "y ~ center(x) + np.sqrt(k) + C(g, Treatment('b')) + flag + z", exogenous=["x"]),
        "erm_arrays": ERM.fit_arrays(study(), exog=lambda own: own[COVARIATES].to_numpy(float)),
        "erm_multinomial": ERM.fit(data, "g ~ bs(x, df=4) + poly(k, 2)", family="multinomial"),
        "icp": Estimator("ICP", cs.ICP).fit(data),
        "fusion": FUSION.fit(data, weights="w", clusters="household"),
        "fusion_binomial": FUSION.run(FUSION.model(dated, "event ~ x + g", family="binomial"), method="lasso"),
        "fusion_estimates": cs.MatrixWeighted.from_estimates((0.3, 0.04), (0.5, 0.0025)).fit(),
        "network": NETWORK.fit(dated, "event ~ scale(x) + g", family="binomial"),
        "learner": cs.CoCo.from_formula("y ~ x + g + z", data, "site", predictor=Ridge()).fit(),
    }
    levels = data.assign(y=data.y + 3 * data.site + data.site * data.x)
    results["coco_levels"] = COCO.fit(levels, "y ~ x + g + z")
    results["coco_site_term"] = COCO.fit(levels, "event ~ x + C(site)", family="binomial")
    few = data.iloc[::4].assign(time=lambda own: np.round(np.exp(own.site - own.y / 8), 1), grade=lambda own: own.k % 4)
    results["coco_survival"] = COCO.fit(few, "Surv(time, event) ~ x + C(site)", family="survival")
    results["fusion_ordinal"] = FUSION.run(FUSION.model(few, "grade ~ x + flag", family="ordinal"))
    counts, probit = data.assign(rest=3 - data.event), sm.families.Binomial(sm.families.links.Probit())
    results["erm_grouped"] = ERM.fit(counts, "event + rest ~ x", family=probit, clusters=["household", "k"])
    results["fusion_source"] = results["fusion_binomial"].interventional
    results["regression"] = recast(results["fusion_source"], Results)
    results["fusion_effect"] = results["fusion_binomial"].average_effect("g", "ratio", by="flag")
    results["fusion_contrasts"] = results["fusion_effect"].interventional
    results["fusion_effect_bootstrap"] = results["fusion"].average_effect("flag").bootstrap(reps=40)
    return results | {f"{name}_bootstrap": results[name].bootstrap(reps=40) for name in ("coco", "fusion")}


def numbers(results):
    """What a user would read from a result, as flat lists. Wording is free to change, and is left out."""
    found = {"nobs": results.nobs, "dropped": results.samples.dropped}
    for name in ("params", "bse", "pvalues", "draws", "weight_matrix", "delta", "environment_params", "importance"):
        if hasattr(results, name):
            found[name] = getattr(results, name)
    for name in ("environment_bse", "coefficient_ranges", "selection_frequency", "borrowing", "cv_path"):
        if getattr(results, name, None) is not None:
            found[name] = getattr(results, name)
    for name in ("pooled_params", "spread", "levels", "shares", "llf", "deviance", "thresholds"):
        if hasattr(results, name):
            found[name] = getattr(results, name)
    for name in ("invariant_sets", "performance", "candidates", "history"):
        if hasattr(results, name):
            found[name] = getattr(results, name).select_dtypes(["number", "bool"])
    for name in ("interventional", "observational"):
        if hasattr(results, name):
            found[name] = getattr(results, name).conf_int()
    if hasattr(results, "conf_int"):
        found["conf_int_80"] = results.conf_int(0.2)
    if hasattr(results, "draws"):
        found["other_intervals"] = [results.conf_int(method=own) for own in ("percentile", "basic", "studentized")]
    if hasattr(results, "sensitivity"):
        found["bounded"] = results.conf_int(max_bias=0.1)
    for name in ("conf_int", "cov_params"):
        if hasattr(results, name):
            found[name] = getattr(results, name)()
    for name in ("invariance_test", "conflict_test"):
        if hasattr(results, name):
            found[name] = [getattr(getattr(results, name), part) for part in ("statistic", "df", "pvalue")]
    if hasattr(results, "t_test"):
        contrast = np.eye(np.size(results.params))[:1]
        found["tests"] = [np.ravel(test(contrast).pvalue) for test in (results.t_test, results.wald_test)]
        found["joint_test"] = results.wald_test(np.eye(np.size(results.params))[:2]).pvalue
    if results.layout.family == "survival":
        found["curves"] = results.survival_function(NEW.assign(site=1), [0.5, 1.0])
    if (predicted := predictions(results)) is not None:
        found["predict"] = predicted
    return {name: np.ravel(np.asarray(values, dtype=float)).tolist() for name, values in found.items()}


def predictions(results):
    if hasattr(results, "learner"):  # Its file holds no learner; tests/learners gives that back.
        return results.fingerprint
    if hasattr(results, "predict") and (results.layout.encoder or results.samples.kind == "environment"):
        return results.predict(NEW if results.layout.labelled else NEW[COVARIATES].to_numpy(float))
    return None


if __name__ == "__main__":
    warnings.simplefilter("ignore", cs.IdentificationWarning)
    folder, expected = FOLDER / f"format_{FORMAT}", {}
    folder.mkdir(exist_ok=True)
    for kind, fitted in fits().items():
        fitted.save(folder / f"{kind}.json")
        expected[kind] = numbers(fitted)
    (FOLDER / f"format_{FORMAT}.json").write_text(json.dumps(expected) + "\n")
