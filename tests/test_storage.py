"""Saved results: the same answers, no rows, no code, atomic writes, and clear errors."""

import json
import os
import pickle
import re
import subprocess
import sys

import autograd.numpy as anp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal
from statsmodels.iolib.summary2 import summary_col

import causalstats as cs
from causalstats import storage
from causalstats.likelihoods import LIKELIHOODS
from causalstats.storage.__main__ import schema_tables
from tests.data.cases import ALL, ERM, ROUTES, over, study
from tests.saved.edits import bare_failures
from tests.saved.generate import FOLDER, NEW, fits, numbers

DATA = study()
FIXTURES = sorted(FOLDER.glob("format_*/*.json"))


@pytest.fixture(scope="module")
def kinds():
    return fits()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.json"


def reopened(results, path):
    results.save(path)
    return cs.load(path)


@pytest.mark.parametrize("file", FIXTURES, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_the_files_of_every_format_still_give_their_numbers(file, path):
    results, expected = cs.load(file), json.loads(file.parent.with_suffix(".json").read_text())[file.stem]
    found = numbers(results)
    for name, values in expected.items():
        assert_allclose(found[name], values, rtol=1e-6, atol=1e-10, err_msg=name)
    assert results.estimator.lower() in results.summary().as_text().lower()
    assert_equal(reopened(results, path).summary().as_text(), results.summary().as_text())


def test_every_kind_of_result_is_generated(kinds):
    assert {type(results) for results in kinds.values()} == {kind.cls for kind in storage.KINDS.values()}


def test_the_printed_schema_has_every_field():
    tables = schema_tables()
    for name, kind in storage.KINDS.items():
        assert f'`"{name}"`' in tables and all(f"| `{field}` |" in tables for field in kind.fields)


def test_a_file_is_strict_json_and_names_no_class(kinds, path):
    classes = {type(own).__name__ for results in kinds.values() for own in (results, results.layout, results.samples)}
    for results in kinds.values():
        results.save(path)
        json.loads(path.read_text(), parse_constant=pytest.fail)
        assert not classes.intersection(re.findall(r'"(\w+)"', path.read_text()))


def test_unknown_fields_are_ignored(kinds, path):
    for results in kinds.values():
        results.save(path)
        path.write_text(json.dumps(json.loads(path.read_text(), object_hook=lambda own: {"later": [1, {}], **own})))
        assert_equal(numbers(cs.load(path)), numbers(results))


def test_no_edit_of_one_field_loads_and_then_fails(kinds):
    assert not bare_failures(kinds)


def test_every_kind_of_result_comes_back_the_same(kinds, path):
    for results in kinds.values():
        loaded = reopened(results, path)
        assert type(loaded) is type(results)
        assert loaded.summary().as_text() == results.summary().as_text()
        assert_equal(numbers(loaded), numbers(results))


@over(ALL)
def test_a_file_holds_no_rows(estimator, path):
    rng = np.random.default_rng(0)
    data = DATA.assign(**{name: DATA[name] + rng.uniform(0, 1e-4, len(DATA)) for name in ("y", "x", "z", "w")})
    data["household"] = "private " + data.household.astype(str)
    results = estimator.fit(data, "y ~ center(x) + k + g + z", weights="w", clusters="household")
    loaded, saved = reopened(results, path), path.read_text()
    assert not any(repr(value) in saved for value in data[["y", "x", "z", "w"]].to_numpy().ravel().tolist())
    assert "private" not in saved
    assert len(saved) < 40_000
    assert loaded.summary().as_text() == results.summary().as_text()
    assert_equal(loaded.predict(data).to_numpy(), results.predict(data).to_numpy())
    with pytest.raises(cs.DataError, match="holds no rows"):
        loaded.bootstrap() if hasattr(loaded, "bootstrap") else loaded.predict()


@over(ROUTES)
def test_a_file_does_not_grow_with_the_rows(estimator, path):
    sizes = []
    for rows in (400, 8000):
        estimator.fit(study(rows=rows), "y ~ x").save(path)
        sizes.append(path.stat().st_size)
    assert sizes[1] < 1.5 * sizes[0]


@pytest.mark.parametrize(
    "term",
    [
        "cr(x, df=3) + standardize(z)",
        "(x > 0).astype(int)",
        "x.fillna(0) + g.str.upper()",
        "pd.cut(x, [-np.inf, 0, 1, np.inf])",
        'np.where(g == "it\'s", 0, k)',
        "bs(x, knots=knots) + g.map(scores)",
        "C(Q('g'), Sum)",
    ],
)
def test_ordinary_formulas_predict_from_a_file(term, path):
    knots, scores = [0.0, 1.5], {"a": 1, "b": 4, "c": 9}  # noqa: F841
    results = cs.ERM.from_formula("y ~ " + (f"{{{term}}}" if term[0] == "(" else term), DATA, "site").fit()
    assert_equal(reopened(results, path).predict(NEW).to_numpy(), results.predict(NEW).to_numpy())


def test_the_callers_function_is_not_saved_and_can_be_given_again(path):
    def squash(values):
        return np.tanh(values)

    results = cs.ERM.from_formula("y ~ squash(x)", DATA, "site").fit()
    for copy in (reopened(results, path), pickle.loads(pickle.dumps(results))):
        with pytest.raises(cs.DataError, match="squash.*context="):
            copy.predict(NEW)
        assert_allclose(copy.predict(NEW, context={"squash": squash}), results.predict(NEW))


class Cloglog(cs.Likelihood):
    labels = "sometimes"

    def loss(self, eta, y):
        rate = anp.exp(eta[:, 0])
        return (1 - y) * rate - y * anp.log(-anp.expm1(-rate))

    def mean(self, eta):
        return -np.expm1(-np.exp(eta[:, 0]))


class Softmax(type(LIKELIHOODS["multinomial"])):
    pass


@pytest.mark.parametrize(
    ("estimator", "outcome", "family"), [*((own, "event", Cloglog()) for own in ROUTES), (ERM, "g", Softmax())]
)
def test_the_callers_family_is_saved_by_name_and_can_be_given_again(estimator, outcome, family, path):
    results = estimator.fit(DATA, f"{outcome} ~ x", family=family)
    loaded = reopened(results, path)
    assert loaded.summary().as_text() == results.summary().as_text()
    with pytest.raises(cs.OptionError, match=f"{family.name}.*context="):
        loaded.predict(NEW)
    assert_allclose(loaded.predict(NEW, context={"family": family}), results.predict(NEW))


@pytest.mark.parametrize(
    "code",
    [
        "open(MARK, 'w')",
        "np.save(MARK, x)",
        "x.to_csv(MARK)",
        "I(__import__('pathlib').Path(MARK).touch())",
        "C(x, contrasts=open)",
        "x.map(open)",
        "np.log(x, [open(MARK, 'w') for _ in [1]])",
    ],
)
def test_code_in_a_saved_formula_is_never_run(code, path, tmp_path):
    mark = tmp_path / "mark.npy"
    ERM.fit(DATA, "y ~ np.tanh(x)").save(path)
    path.write_text(path.read_text().replace("np.tanh(x)", code.replace("MARK", repr(mark.as_posix()))))
    loaded = cs.load(path)
    loaded.summary()
    with pytest.raises(cs.DataError, match="code that a file may not run"):
        loaded.predict(NEW)
    assert not mark.exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda saved: saved[: len(saved) // 2], "truncated"),
        (lambda saved: b"", "truncated"),
        (lambda saved: pickle.dumps(DATA), "not written by results.save"),
        (lambda saved: DATA.to_csv().encode(), "not written by results.save"),
        (lambda saved: b'{"params": [1, 2]}', "not a causalstats result"),
        (lambda saved: saved.replace(b'"format": 3', b'"format": 99'), "format 99, from a newer release.*Upgrade"),
        (lambda saved: saved.replace(b'"format": 3', b'"format": null'), "damaged"),
        (lambda saved: saved.replace(b'"coco"', b'"Popen"'), "damaged.*kind: expected one of"),
        (lambda saved: saved.replace(b'"params"', b'"refit"'), "damaged.*params: it is missing"),
        (lambda saved: saved.replace(b'"params": [', b'"params": [1, '), "params: found 8 entries for 7 coefficients"),
    ],
)
def test_a_bad_file_gets_a_clear_error(kinds, path, change, message):
    kinds["coco"].save(path)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(cs.StorageError, match=f"fit.json.*{message}"):
        cs.load(path)


def test_a_failed_write_leaves_the_earlier_file_whole(kinds, path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    kinds["coco"].save(path)
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        kinds["fusion"].save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
    with pytest.raises(FileNotFoundError, match="fit.json"):
        kinds["coco"].save(path.parent / "absent" / "fit.json")


@pytest.mark.parametrize(
    "labels",
    [np.array([b"a", b"b", b"c"]), pd.to_timedelta([1, 2, 3], "D"), pd.date_range("2020", periods=3, freq="h").time],
    ids=["bytes", "durations", "times"],
)
def test_unusual_labels_come_back(labels, path):
    data = DATA.assign(site=labels[DATA.site])
    results = ERM.fit(data, "y ~ x + C(site)")
    assert reopened(results, path).samples.labels == tuple(labels)
    assert_allclose(cs.load(path).predict(data), results.predict())


def test_pickles_open_in_a_fresh_process(kinds, tmp_path):
    (tmp_path / "in").write_bytes(pickle.dumps((list(kinds.values()), NEW)))
    script = """if True:
        import pickle
        results, new = pickle.load(open("in", "rb"))
        answers = [own.summary().as_text() for own in results], results[0].predict(new), results[0].bootstrap(40).draws
        pickle.dump(answers, open("out", "wb"))
    """
    environment = os.environ | {"PYTHONPATH": os.path.dirname(cs.__path__[0])}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    summaries, predictions, draws = pickle.loads((tmp_path / "out").read_bytes())
    assert summaries == [own.summary().as_text() for own in kinds.values()]
    assert_allclose(predictions, kinds["coco"].predict(NEW))
    assert_allclose(draws, kinds["coco_bootstrap"].draws)


def test_every_loaded_fit_can_be_tabled_and_reported(kinds, path):
    for name, results in kinds.items():
        if hasattr(loaded := reopened(results, path), "params"):
            tidy = cs.compare({"fit": results, "loaded": loaded}).tidy().query("model == 'loaded'")
            shown = slice(int(results.layout.likelihood.needs_level), None)  # Such an intercept is not compared.
            assert_equal(tidy[["conf_low", "conf_high"]].to_numpy(), np.asarray(results.conf_int())[shown], name)
            assert len(
                summary_col(loaded.by_class).tables[0].drop(index=["R-squared", "R-squared Adj."], errors="ignore")
            ) == 2 * len(results.params), name
            if name in ("coco", "fusion_estimates", "fusion_effect"):
                loaded.report(path)
                assert results.estimator in path.read_text(encoding="utf-8")
