import csv
import io
import os
import re
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.iolib.summary2 import summary_col

import causalstats as cs
from tests.data.cases import ERM, FUSION, LINEAR, over, study

NAMES = ["<script>alert(1)</script>", "50%_a&b", "=1+1", r"$\oops$"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text, self.sources = set(), "", []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def model():
    sim = cs.simulate.five_cases(3, rows=1000, seed=0)
    env = sim.env.map({0: "<b>north", 1: "@south"})
    return cs.CoCo(sim.endog.rename("<i>y"), sim.exog.set_axis(NAMES, axis=1), env, exogenous=[0])


@pytest.fixture(scope="module")
def results(model):
    return model.fit()


@pytest.fixture(scope="module", params=["fit", "bootstrap", "comparison"])
def summary(request, results):
    if request.param == "comparison":
        return cs.compare({"<u>one": results, "-2+3": results.bootstrap(20)})
    return (results if request.param == "fit" else results.bootstrap(20)).summary()


def test_names_stay_text_in_html(summary):
    page = Page(summary.as_html())
    assert page.tags <= {"table", "caption", "tr", "th", "td", "p"}
    assert all(name in page.text for name in NAMES)


def test_names_stay_text_in_latex(summary):
    latex = summary.as_latex()
    assert r"50\%\_a\&b" in latex
    assert not re.search(r"(?<!\\)[%$_]|\\oops|<", latex)


def test_names_stay_text_in_csv(summary):
    cells = [cell for row in csv.reader(io.StringIO(summary.as_csv())) for cell in row]
    assert "'=1+1" in cells
    assert not [cell for cell in cells if re.match(r"[=@+]|-.*\+\d$", cell)]


def test_the_report_is_one_file_that_needs_no_network(results, tmp_path):
    results.bootstrap(50, seed=1234).report(tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]
    assert not page.tags & {"script", "link", "b", "i"}
    assert len(page.sources) == 7
    assert all(source.startswith("data:image/png") for source in page.sources)
    assert all(fact in page.text for fact in (*NAMES, "<b>north", "1234", cs.__version__, np.__version__))


def test_compare_takes_statsmodels_with_other_terms():
    sim = cs.simulate.five_cases(5, rows=200)
    reference = sm.OLS(sim.endog, sm.add_constant(sim.exog[["x1"]])).fit()
    tidy = cs.compare({"ERM": cs.ERM(sim.endog, sim.exog, sim.env).fit(), "OLS": reference}, alpha=0.1).tidy()
    assert tidy["term"].tolist() == ["x1", "z", "const", "x1"]
    assert tidy["conf_low"].tolist()[2:] == pytest.approx(reference.conf_int(0.1)[0].tolist(), rel=1e-12)


def test_compare_aligns_splines_and_contrasts_with_statsmodels():
    data = cs.simulate.five_cases(5, rows=200).data.assign(kind=list("ab") * 200)
    formula = 'y ~ C(kind, Treatment("b")) + bs(x1, df=3)'
    fits = {"ours": cs.ERM.from_formula(formula, data, "env").fit(), "OLS": sm.OLS.from_formula(formula, data).fit()}
    table = cs.compare(fits).tidy().pivot_table("estimate", "term", "model")
    assert table["ours"].tolist() == pytest.approx(table["OLS"].tolist())


def test_plots_draw_on_the_given_axes(model, results):
    plots = [results.plot, results.plot_environments, results.plot_sets, results.bootstrap(20).plot]
    for draw in (*plots, cs.compare({"CoCo": results}).plot, lambda ax: model.plot_path([0, 1], ax=ax)):
        figure, ax = plt.subplots()
        assert draw(ax=ax) is ax
        assert ax.has_data()
        figure.canvas.draw()


def test_names_that_start_with_an_underscore_stay_in_legends(results):
    ax = cs.compare({"_first": results, "second": results}).plot()
    assert [entry.get_text() for entry in ax.get_legend().get_texts()] == ["_first", "second"]


def test_a_forest_plot_magnifies_small_units_and_not_small_effects():
    data = study().assign(cents=lambda own: own.k * 1e5, idle=np.random.default_rng(1).normal(size=360))
    fit = ERM.fit(data, "y ~ x + cents + idle")
    ax = fit.plot()
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x", "cents (per 100,000)", "idle"]
    assert ax.lines[0].get_xdata() == pytest.approx(fit.params.iloc[1:] * [1, 1e5, 1])


@over([ERM, FUSION])
def test_a_fit_has_a_report_without_a_bootstrap(estimator, tmp_path, monkeypatch):
    fit = estimator.fit(study(), "y ~ x")
    sections = {"<b>Balance": ["1 < 2", pd.DataFrame({"mean": [0.125]}, ["<i>age"])]}
    monkeypatch.setattr(type(fit), "_report_sections", lambda self, alpha: sections)
    fit.report(tmp_path / "report.html", alpha=0.1)
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert not page.tags & {"b", "i"}
    facts = ("<b>Balance", "1 < 2", "<i>age", "0.1250", f"{fit.conf_int(0.1).loc['x', 0]:.4f}", *fit.summary(0.1).notes)
    assert all(fact in page.text for fact in facts)


def test_a_failed_report_leaves_the_earlier_one(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    path = tmp_path / "report.html"
    path.write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        ERM.fit(study(), "y ~ x").report(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_summary_col_takes_every_kind_of_coefficients():
    data = study()
    classes = ERM.fit(data, "g ~ x", family="multinomial")
    fits = [estimator.fit(data, "y ~ x") for estimator in LINEAR]
    fits += [ERM.fit_arrays(data, exog=lambda own: own[["const", "x"]].to_numpy()), fits[1].bootstrap(50)]
    table = summary_col([*fits, *classes.by_class, *classes.bootstrap(20).by_class], stars=True).tables[0]
    assert table.loc["x"].iloc[len(fits) - 1] == f"{fits[1].params['x']:.4f}***"
    assert table.loc["x"].iloc[-1].rstrip("*") == f"{classes.params.loc['x', 'c']:.4f}"


def test_a_bootstraps_pvalues_agree_with_its_intervals():
    noise = pd.DataFrame(np.random.default_rng(2).normal(size=(360, 12))).add_prefix("u")
    boot = ERM.fit(study().join(noise), "y ~ x + " + " + ".join(noise)).bootstrap(300)
    for alpha in (0.01, 0.05, 0.1, 0.5):
        assert (boot.pvalues < alpha).equals(boot.conf_int(alpha).prod(axis=1) > 0)
    assert (boot.pvalues - boot.results.pvalues).abs().max() < 0.2
