"""Coverage with a grouped binomial outcome: ``python -m benchmarks.grouped``."""

import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm

import causalstats as cs
from benchmarks.common import run, table
from benchmarks.default import covers, percent, seeds
from benchmarks.scenarios import grouped

EFFECT, RUNS = 0.5, 200


def sites():
    """Beside statsmodels' GLM with a level for each site and without the marker."""
    rows = []
    for count, groups, marker in [
        (6, 500, "share"),
        (6, 100, "share"),
        (6, 100, "log odds"),
        (6, 20, "share"),
        (20, 2, ""),
    ]:
        for dispersion in (1, 1.5, 4):
            found = []
            for seed in seeds(RUNS):
                data = grouped(seed, count, groups, marker, dispersion)
                fit = cs.CoCo.from_formula("cases + controls ~ .", data, "env", family="binomial").fit()
                exog = data.drop(columns=["cases", "controls", "marker", "env"], errors="ignore")
                exog = exog.join(pd.get_dummies(data.env, dtype=float))
                peer = sm.GLM(data[["cases", "controls"]], exog, sm.families.Binomial()).fit()
                covered = [covers(own.conf_int().loc["treat"], EFFECT) for own in (fit, peer)]
                found.append([*covered, "marker" in fit.excluded, fit.cov_type == "CR2"])
            rows.append([f"{count}, {groups}", marker, dispersion, *map(percent, np.transpose(found))])
    headers = [
        "Sites, groups in each",
        "The marker follows",
        "Dispersion",
        "CoCo",
        "GLM",
        "Marker excluded",
        "Groups as clusters",
    ]
    table("Coverage of the treatment's effect", headers, rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", cs.IdentificationWarning)
    run(sites)
