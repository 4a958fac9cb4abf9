"""The accuracy of the matrix weights: the paper's table, harder settings and the NIST sets."""

import numpy as np
import pandas as pd
from scipy import linalg

from benchmarks.common import data_folder, run, table
from causalstats.exceptions import DataError
from causalstats.fusion import MatrixWeighted
from causalstats.simulate.fusion import confounded

# The authors' R code, 1,000 repeats. It has no adaptive weight.
METHODS = ("interventional", "pooled", "rosenman", "plugin", "ridge", "lasso", "oracle", "adaptive")
REFERENCE = {
    (None, 1): (0.214, 0.069, 0.074, 0.211, 0.079, 0.101, 0.042),
    (None, 5): (2.79, 0.92, 0.89, 2.77, 0.76, 1.11, 0.099),
    (5, 1): (0.214, 0.129, 0.118, 0.211, 0.164, 0.098, 0.048),
    (5, 5): (2.79, 2.42, 1.80, 2.77, 2.28, 0.95, 0.298),
}


def paper():
    if (loadings := _loadings()) is None:
        return
    rows = []
    for (loaded, gamma), reference in REFERENCE.items():
        errors = _errors(METHODS, 500, loadings=loadings, loaded=loaded, confounding=gamma)
        cells = (f"{error:.3g} ({wanted:g})" for error, wanted in zip(errors, reference, strict=False))
        rows.append([f"{'sparse' if loaded else 'spread'}, gamma = {gamma}", *cells, errors[-1]])
    table("Summed squared error (the authors' figure), 500 repeats", ["", *METHODS], rows)


def harder():
    if (loadings := _loadings()) is None:
        return
    settings = {
        "three confounders": {"confounders": 3},
        "AR(1) noise": {"loadings": loadings, "correlation": 0.6},
        "AR(1) noise, fresh loadings": {"correlation": 0.6},
        "AR(1) noise, sparse": {"loadings": loadings, "correlation": 0.6, "loaded": 5},
        "10 treatments, 60 and 5,000 rows": {"treatments": 10, "rows": (60, 5000)},
    }
    methods, rows = ("interventional", "pooled", "adaptive", "oracle"), []
    for name, setting in settings.items():
        for gamma in (1, 5):
            errors = _errors(methods, 300, confounding=gamma, **setting)
            rows.append([f"{name}, gamma = {gamma}", *errors, errors[2] / errors[3]])
    table("Summed squared error, 300 repeats", ["", *methods, "adaptive / oracle"], rows)


def units():
    sim, rows = confounded(confounding=5), []
    frames, formula = sim.frames(), "y ~ " + " + ".join(sim.params.index)
    expected = MatrixWeighted.from_formula(formula, *frames).fit().predict(frames[0])
    for label, change in (("times 1e6", lambda x: x * 1e6), ("plus 1e6", lambda x: x + 1e6)):
        gaps = []
        for name in sim.params.index:
            changed = [frame.assign(**{name: change(frame[name])}) for frame in frames]
            found = MatrixWeighted.from_formula(formula, *changed).fit().predict(changed[0])
            gaps.append(np.abs(found - expected).max() / expected.std())
        rows.append([label, max(gaps)])
    table("The default's predictions, each column changed in turn", ["", "largest relative change"], rows)


def nist():
    if (folder := data_folder()) is None:
        return
    rows = []
    for name, (endog, exog, certified) in nist_sets(folder).items():
        reference = nist_digits(*householder(endog, exog), certified)
        try:
            fit = MatrixWeighted((endog, exog), (endog + endog.std() * np.cos(np.arange(len(endog))), exog)).fit()
            found = nist_digits(fit.interventional.params, fit.interventional.bse, certified)
        except DataError:
            found = ("refused", "refused")
        rows.append([name, found[0], reference[0], found[1], reference[1]])
    table("Correct digits of the experiment-only fit", ["", "estimates", "by QR", "standard errors", "by QR"], rows)


def nist_sets(folder):
    """By name: the outcome, the design and the certified values."""
    data, found = pd.read_csv(folder / "nist_data.csv"), {}
    for name, certified in pd.read_csv(folder / "nist_certified.csv").groupby("dataset", sort=False):
        own = data[data["dataset"] == name]
        terms = ((term.replace("intercept", "x1^0") + "^1").split("^") for term in certified["term"])
        exog = np.column_stack([own[column] ** int(power) for column, power, *_ in terms])
        found[name] = own["y"].to_numpy(), exog, certified[["estimate", "std_error"]].to_numpy().T
    return found


def householder(endog, exog):
    basis, triangle = linalg.qr(exog, mode="economic")
    params = linalg.solve_triangular(triangle, basis.T @ endog)
    variance = np.sum((endog - exog @ params) ** 2) / (exog.shape[0] - exog.shape[1])
    return params, np.sqrt(variance) * np.linalg.norm(linalg.solve_triangular(triangle, np.eye(len(params))), axis=1)


def nist_digits(params, errors, certified):
    """The log relative error of the worst estimate and standard error; absolute where the certified value is 0."""
    gaps = np.abs([params, errors] - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(np.maximum(gaps.max(axis=1), 1e-15))


def _loadings():
    folder = data_folder()
    return None if folder is None else pd.read_csv(folder / "fusion_loadings.csv")["loading"].to_numpy()


def _errors(methods, repeats, **setting):
    errors = []
    for seed in range(repeats):
        sim = confounded(seed=seed, **setting)
        model = MatrixWeighted(sim.interventional, sim.observational)
        fits = (model.fit(method, delta=sim.delta if method == "oracle" else None) for method in methods)
        errors.append([sim.error(fit.params) for fit in fits])
    return np.mean(errors, axis=0)


if __name__ == "__main__":
    run(paper, harder, units, nist)
