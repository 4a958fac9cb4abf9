"""Hard numerics across the estimators: NIST's reference sets, extreme units, collinearity, perfect fits and limits."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import linalg

import causalstats as cs
from tests.data.cases import ALL, COCO, ERM, FORMULA, FUSION, LINEAR, NETWORK, cases, over, study, text

DATA = study()
NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Longley", *(f"Wampler{number}" for number in range(1, 6))]


def nist(folder, name):
    rows, certified = (
        pd.read_csv(folder / f"nist_{kind}.csv").query("dataset == @name", local_dict={"name": name})
        for kind in ("data", "certified")
    )
    powers = [("x1^0" if term == "intercept" else f"{term}^1").split("^") for term in certified.term]
    exog = np.column_stack([rows[column].to_numpy(float) ** int(power) for column, power, *_ in powers])
    return rows.y.to_numpy(), exog, certified.estimate.to_numpy(), certified.std_error.to_numpy()


def digits(found, certified):
    """NIST's log relative error, for the worst coefficient."""
    error = np.abs(found - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(max(error.max(), 1e-15))


def experiment_only(endog, exog):
    rng = np.random.default_rng(0)
    drawn = rng.integers(0, len(endog), 20 * len(endog))
    other = endog[drawn] + endog.std() * rng.normal(size=len(drawn)), exog[drawn]
    return cs.MatrixWeighted((endog, exog), other).fit("interventional")


def pooled(endog, exog):
    return cs.ERM(endog, exog, np.arange(len(endog)) % 2).fit()


@pytest.mark.parametrize(
    ("name", "fit"),
    # NoInt2 has three rows, which are too few for two environments.
    [(name, fit) for name in NIST for fit in (experiment_only, pooled) if (name, fit) != ("NoInt2", pooled)],
)
def test_nist_is_within_a_digit_of_householder(data_folder, name, fit):
    endog, exog, params, errors = nist(data_folder, name)
    q, r = linalg.qr(exog, mode="economic")
    reference = linalg.solve_triangular(r, q.T @ endog)
    scale = np.linalg.norm(endog - exog @ reference) / np.sqrt(len(endog) - len(params))
    reference_errors = scale * np.linalg.norm(linalg.solve_triangular(r, np.eye(len(r))), axis=1)
    results = fit(endog, exog)
    assert digits(results.params, params) >= digits(reference, params) - 1
    assert digits(results.bse, errors) >= digits(reference_errors, errors) - 1


@pytest.mark.parametrize("fit", [experiment_only, pooled])
def test_filip_is_refused_as_ill_conditioned(data_folder, fit):
    with pytest.raises(cs.DataError, match=r"ill-conditioned.*poly\(\)"):
        fit(*nist(data_folder, "Filip")[:2])


@over(LINEAR)
def test_a_timestamp_and_extreme_units(estimator):
    # These two are defined on centred columns, and a centre near 1.7e12 is itself rounded in its fourth decimal.
    offset = 1.7e9 if estimator.cls in (cs.CausalDantzig, cs.EILLS) else 1.7e12
    moved = DATA.assign(k=offset + DATA.k, x=DATA.x * 1e-9, z=DATA.z * 1e9)
    found, expected = estimator.fit(moved), estimator.fit(DATA)
    units = np.array([1e-9, 1, 1, 1, 1, 1e9])
    assert_allclose(found.params.iloc[1:] * units, expected.params.iloc[1:], rtol=1e-6, atol=1e-8)
    assert_allclose(found.bse.iloc[1:] * units, expected.bse.iloc[1:], rtol=1e-6)


@pytest.mark.parametrize("unit", [1e200, 1e-200])
def test_units_whose_squares_do_not_fit_are_refused(unit):
    with pytest.raises(cs.DataError, match="'x' are past the limits.*unit"):
        ERM.fit(DATA.assign(x=DATA.x * unit))


@over(LINEAR)
def test_the_later_of_collinear_columns_is_dropped_and_named(estimator):
    data = DATA.assign(total=DATA.x / 3 + DATA.k, zero=0.0, lone="only")
    found, expected = estimator.fit(data, f"{FORMULA} + total + const + zero + lone"), estimator.fit(DATA)
    assert_allclose(found.params, [*expected.params, 0, 0, 0], rtol=1e-7)
    assert_allclose(found.bse, [*expected.bse, np.nan, np.nan, np.nan], rtol=1e-7)
    assert "collinearity: 'total', 'const', 'zero', 'lone'" in text(found)
    assert_allclose(found.predict(data), expected.predict(DATA), atol=1e-7)


@over([ERM, FUSION])
@pytest.mark.parametrize("offset", [0, 30])
def test_collinearity_survives_rounding_to_float32(estimator, offset):
    data = DATA.assign(x=DATA.x / 3 + offset).eval("total = x + k / 7").astype({"x": "float32", "total": "float32"})
    assert_allclose(estimator.fit(data, "y ~ x + k + total").params, [*estimator.fit(data, "y ~ x + k").params, 0])


def test_nearly_collinear_columns_are_kept():
    data = DATA.assign(near=DATA.x + 1e-5 * DATA.w)
    assert_allclose(ERM.fit(data, "y ~ x + near").params, smf.ols("y ~ x + near", data).fit().params, rtol=1e-7)


@over(LINEAR)
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
def test_a_perfect_fit(estimator, cov_type):
    results = estimator.run(estimator.model(DATA.eval("y = 1 + 2 * x - k"), "y ~ x + k + z"), cov_type=cov_type)
    assert_allclose(results.params, [1, 2, -1, 0], atol=1e-6)
    assert not (results.bse > 1e-6).any()
    assert "Intercept" in text(results)


def _many(rows, **columns):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {"y": rng.normal(size=rows), "x": rng.normal(size=rows), "site": np.arange(rows) % 2, **columns}
    )


ROWS = np.arange(60_000)
PAST_LIMITS = {
    "identifier": (lambda: _many(len(ROWS), g=[f"p{n}" for n in ROWS]), "y ~ g", "columns is 60,000.*'g'"),
    "continuous factor": (lambda: _many(len(ROWS)), "y ~ C(x)", r"limit of 2,000.*'C\(x\)'"),
    "interaction": (lambda: _many(len(ROWS), a=ROWS % 997, b=ROWS % 991), "y ~ C(a):C(b)", "limit of 2,000"),
    "environments": (lambda: _many(len(ROWS), site=ROWS // 2), "y ~ x", "environments in 'site' is 30,000"),
    "summaries": (lambda: _many(12_000, site=ROWS[:12_000] // 2, a=ROWS[:12_000] % 150), "y ~ C(a)", "Merge"),
}


@cases("case", PAST_LIMITS)
def test_a_problem_past_the_limits_is_refused_before_memory_is_spent(case):
    data = case[0]()
    tracemalloc.start()
    try:
        with pytest.raises(cs.DataError, match=case[2]):
            COCO.fit(data, case[1])
        assert tracemalloc.get_traced_memory()[1] < 40e6
    finally:
        tracemalloc.stop()


@over([estimator for estimator in ALL if estimator is not NETWORK])
def test_too_many_columns_in_an_array(estimator):
    data = study(rows=6000)
    with pytest.raises(cs.DataError, match="2,001, past the limit of 2,000"):
        estimator.fit_arrays(data, exog=lambda own: np.broadcast_to(own[["x"]].to_numpy(), (len(own), 2001)))


def test_too_many_classes():
    with pytest.raises(cs.DataError, match="classes in 'y'.*limit of 100.*continuous"):
        COCO.fit(DATA, family="multinomial")
