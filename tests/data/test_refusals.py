"""Bad data get an error that names the column or label, and the remedy."""

import io

import numpy as np
import pandas as pd
import pytest

import causalstats as cs
from tests.data.cases import ALL, COCO, ENVIRONMENTS, ERM, FUSION, NETWORK, ROUTES, cases, over, study, text, with_value

DATA = study()
DAYS = pd.date_range("2020", periods=90)[np.arange(len(DATA)) % 90]
AS_TEXT = {
    "decimal commas": DATA.x.map(lambda value: f"{value:.2f}".replace(".", ",")),
    "thousands": DATA.x.map(lambda value: f"{1e4 * value:,.0f}"),
    "spaces": DATA.x.map(lambda value: f"{1e4 * value:,.0f}".replace(",", "\u202f")),
    "one n/a": with_value(DATA, "x", [3], "n/a").x,
    "mostly dots": with_value(DATA, "x", slice(300), ".").x,
    "few values": DATA.k.mod(2).astype(int).astype(str).mask(DATA.index == 5, "?"),
    "per cent": DATA.x.map("{:.1%}".format),
    "currency": DATA.x.map("${:.2f}".format),
    "units": DATA.x.map("{:.1f} kg".format),
    "detection limits": DATA.x.map(lambda value: "<0.1" if value < 0.1 else f"{value:.1f}"),
    "dates": DAYS.astype(str),
}


@over(ROUTES)
@cases("column", AS_TEXT)
def test_numbers_read_as_text(estimator, column):
    with pytest.raises(cs.DataError, match="'x' holds numbers or dates that were read as text.*to_numeric"):
        estimator.fit(DATA.assign(x=column))


@pytest.mark.parametrize(("formula", "name"), [("y ~ k", "y"), ("k ~ np.log(y)", "y"), ("k ~ x", "w")])
def test_numbers_read_as_text_elsewhere(formula, name):
    with pytest.raises(cs.DataError, match=f"'{name}' holds numbers.*'n/a'"):
        ERM.fit(with_value(DATA, name, [3], "n/a"), formula, weights="w")


@pytest.mark.parametrize(
    "levels",
    [["<18", "18-64", ">65"], ["1", "2", "3+"], ["5mg", "10mg", "placebo"], [f"S{n:02}" for n in range(30)]],
    ids=lambda levels: levels[0],
)
def test_ordinary_factors_are_not_mistaken_for_numbers(levels):
    assert len(ERM.fit(DATA.assign(g=np.resize(levels, len(DATA))), "y ~ g").params) == len(levels)


def test_numbers_can_be_declared_a_factor():
    codes = DATA.assign(g=DATA.g.map({"a": "01", "b": "02", "c": "03"}))
    expected = ERM.fit(DATA, "y ~ g").params.to_numpy()
    assert ERM.fit(codes, "y ~ C(g)").params.to_numpy() == pytest.approx(expected)
    assert ERM.fit(codes.astype({"g": "category"}), "y ~ g").params.to_numpy() == pytest.approx(expected)


BAD = {
    "case": (with_value(DATA, "g", [3], "A"), {}, "'g'.*('A' and 'a'|'a' and 'A').*str.lower"),
    "infinite covariate": (with_value(DATA, "x", [3], -np.inf), {}, "'x' has 1 infinite"),
    "infinite outcome": (with_value(DATA, "y", [3], np.inf), {}, "'y' has 1 infinite"),
    "negative weight": (with_value(DATA, "w", [3], -1.0), {"weights": "w"}, "'w' have negative"),
    "constant outcome": (DATA.assign(y=0.1), {}, "'y' is constant"),
    "no rows": (DATA.iloc[:0], {}, "empty: it has no rows"),
    "no complete row": (DATA.assign(x=np.nan), {}, "empty.*'x'"),
}
RARER = {
    "spaces": (with_value(DATA, "g", [3], "a "), {}, "'a' and 'a '"),
    "invisible character": (with_value(DATA, "g", [3], "\ufeffa"), {}, "differ only"),
    "infinite weight": (with_value(DATA, "w", [3], np.inf), {"weights": "w"}, "'w' has 1 infinite"),
    "infinite transform": (DATA, {"formula": "y ~ np.log(k)"}, r"'np.log\(k\)' has \d+ infinite"),
    "undefined transform": (DATA, {"formula": "y ~ x + scale(const)"}, "is its input constant"),
    "binomial range": (DATA.assign(y=DATA.event + 1), {"family": "binomial"}, "'y' has the value 2.*0/1"),
    "binomial labels": (DATA, {"formula": "g ~ x", "family": "binomial"}, "'g'.*multinomial"),
    "one class": (DATA.assign(y="yes"), {"family": "binomial"}, "'y' is constant"),
    "negative count": (DATA.assign(y=DATA.k - 1), {"formula": "y ~ x", "family": "poisson"}, "'y' has the value -1"),
    "labels for least squares": (DATA, {"formula": "g ~ x"}, "'g' holds labels.*family="),
    "dates as a covariate": (DATA.assign(x=DAYS), {}, "'x' holds dates.*days"),
    "misspelt column": (DATA.rename(columns={"x": "X "}), {}, "no column 'x'. Did you mean 'X '"),
    "repeated column": (pd.concat([DATA, DATA.x], axis=1), {}, "2 columns named 'x'"),
    "identifiers rounded": (DATA.assign(k=DATA.site + 2**60), {"formula": "y ~ C(k)"}, "too large to be exact"),
    "caret": (DATA, {"formula": "y ~ I(x ^ 2)"}, r"power as \*\*"),
    "unlisted level": (DATA, {"formula": "y ~ C(g, levels=['a', 'b'])"}, "level 'c'"),
    "asked to raise": (DATA, {"formula": "y ~ np.sqrt(x)", "missing": "raise"}, r"np.sqrt\(x\).*missing='drop'"),
}


@over(ALL)
@cases("case", BAD)
def test_bad_data(estimator, case):
    with pytest.raises(cs.DataError, match=case[2]):
        estimator.fit(case[0], **case[1])


@over(ROUTES)
@cases("case", RARER)
def test_rarer_bad_data(estimator, case):
    with pytest.raises(cs.DataError, match=case[2]):
        estimator.fit(case[0], **case[1])


NAMES = DATA.site.map({0: "north", 1: "south", 2: "east"})
BAD_ENVIRONMENTS = {
    "case and spaces": (NAMES.mask(DATA.index < 9, "North "), "'North ' and 'north'"),
    "types": (with_value(DATA, "site", slice(9), "0").site, "0 and '0'"),
    "continuous": (DATA.w, "'site' looks continuous.*pd.qcut"),
    "rounded but continuous": (DATA.x.round(1), "looks continuous"),
    "row numbers": (np.arange(len(DATA)), "too few rows for each environment"),
    "single": ("north", "only one environment"),
}


@over([*ENVIRONMENTS, NETWORK])
@cases("case", BAD_ENVIRONMENTS)
def test_bad_environments(estimator, case):
    with pytest.raises(cs.DataError, match=case[1]):
        estimator.fit(DATA.assign(site=case[0]))


def test_bad_pairs_of_sources():
    trial, registry = DATA[DATA.trial], DATA[~DATA.trial]
    for first, second, message in [
        (trial.head(6), registry, "experiment has too few rows: 6 for 7 coefficients"),
        (trial, registry.head(0), "observational sample is empty"),
        (trial, registry.assign(g=registry.g.str.upper()), "'a' and 'A'"),
        (trial, registry.rename(columns={"x": "X"}), "observational frame has no column 'x'"),
        (trial, registry.astype({"flag": str}), "observational frame, 'flag' holds labels.*numbers in the first"),
    ]:
        with pytest.raises(cs.DataError, match=message):
            cs.MatrixWeighted.from_formula("y ~ x + k + g + flag + z", first, second).fit()


def test_an_experiment_with_a_constant_outcome():
    with pytest.raises(cs.DataError, match="'y' is constant"):
        FUSION.fit(DATA.assign(y=DATA.y.mask(DATA.trial, 1.0)))


def test_rows_that_cannot_be_paired():
    with pytest.raises(cs.DataError, match="index of y does not match.*to_numpy"):
        COCO.fit_arrays(DATA, lambda own: own.y.set_axis(own.index + 1))
    with pytest.raises(cs.DataError, match="y has 359 rows and the covariates have 360"):
        COCO.fit_arrays(DATA, lambda own: own.y.iloc[1:])
    with pytest.raises(cs.DataError, match="index of weights does not match"):
        FUSION.fit(DATA, weights=DATA.w)


def test_a_formula_does_not_read_rows_from_outside_the_frame():
    few = DATA.iloc[::3]
    for outside in (few.k, few.k.to_numpy(), few.k.tolist()):  # noqa: B007
        with pytest.raises(cs.DataError, match="'outside' from outside the data"):
            cs.ERM.from_formula("y ~ I(x * outside)", few, "site")


@pytest.mark.parametrize("label", ["\x1b[32mnorth\x1b[0m", "north\7", "<b>north</b>&nbsp;", "**north**", "north."])
def test_a_label_with_markup_left_in_it(label):
    with pytest.raises(cs.DataError, match="'site' has the labels.*'north'"):
        ERM.fit(DATA.assign(site=NAMES.mask(DATA.index == 0, label)))


def test_an_environment_with_one_row_is_pointed_out():
    assert "rows have the environment 'nroth'" in text(COCO.fit(DATA.assign(site=NAMES.mask(DATA.index == 0, "nroth"))))


def test_a_file_read_with_the_wrong_separator():
    with pytest.raises(cs.DataError, match="right sep="):
        ERM.fit(pd.read_csv(io.StringIO(DATA.to_csv(sep=";"))))


def test_a_row_of_totals():
    registry = DATA.loc[~DATA.trial, ["y", "x"]]
    with pytest.raises(cs.DataError, match="last row of the observational frame is the total"):
        cs.MatrixWeighted.from_formula("y ~ x", DATA[DATA.trial], pd.concat([registry, registry.agg(["sum"])]))
