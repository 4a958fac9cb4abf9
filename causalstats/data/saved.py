"""How a model's columns, its formula and its samples are saved."""

from typing import Any

import numpy as np

from causalstats.data.dtypes import is_dtype
from causalstats.data.encoder import Encoder
from causalstats.data.expressions import expression
from causalstats.data.layout import Layout
from causalstats.data.samples import Samples
from causalstats.data.source import OFFSETS
from causalstats.data.terms import term_name
from causalstats.likelihoods import LIKELIHOODS, Unsaved, built_in
from causalstats.likelihoods.links import LINKS
from causalstats.storage.schema import (
    COUNT,
    FLAG,
    LABEL,
    TEXT,
    VALUE,
    Field,
    List,
    Maybe,
    Named,
    Numbers,
    OneOf,
    Pair,
    Section,
    Sizes,
    agree,
    require,
)


def _check_formula(encoder: Encoder, sizes: Sizes) -> None:
    require(encoder.terms and all(encoder.terms), "a formula has terms, and a term has factors")
    for text, how in (piece for term in encoder.terms for piece in term):
        if how == "python":
            expression(text)
        else:
            require(text in encoder.variables if how == "lookup" else float(text), f"{text!r} is not a variable")
    require(all(encoder.levels.values()), "a factor has no levels")
    require(encoder.absorbed in (None, *encoder.levels), "the absorbed term is not a factor")
    require(all(map(is_dtype, encoder.dtypes.values())), "a variable's type is unknown")


def _model(family: str, settings: dict[str, Any], by_class: bool, classes: tuple[Any, ...], **fields: Any) -> Layout:
    if family in LIKELIHOODS:
        own = built_in(family, {name: value for name, value in settings.items() if value is not None})
        given = {name for name, value in settings.items() if value is not None} - {"fixed_alpha"}
        require(given == set(own.setting_names) - {"fixed_alpha"}, f"the settings are not those of {family!r}")
        require((settings["middle"] or 0) < max(len(classes) - 1, 1), "the middle threshold does not exist")
    else:
        own = Unsaved(family, len(classes) - 1 if by_class else None)
    layout = Layout(family=family, classes=classes, own_likelihood=own, **fields)
    require(layout.likelihood.by_class == by_class and layout.outputs > 0, f"the classes do not suit {family!r}")
    return layout


def _check_model(layout: Layout, sizes: Sizes) -> None:
    columns = list(range(len(layout.names)))
    placed = sorted(at for term in layout.terms.values() for at in term)
    require(columns and placed == columns, "each column must be in one term")
    require(layout.intercept in (None, *columns), "the intercept is not a column")
    terms = {term_name(term) for term in layout.encoder.terms} if layout.encoder else layout.terms.keys()
    require(terms >= layout.terms.keys(), "the terms are not the formula's")
    classes = len(layout.classes)
    fitting = {"binomial": classes == 2, "multinomial": classes >= 2, "ordinal": classes >= 2}.get(
        layout.family, not classes
    )
    require(fitting or layout.family not in LIKELIHOODS, f"a {layout.family} outcome cannot have {classes} classes")
    if layout.family in LIKELIHOODS:
        sizes["nuisance"] = len(layout.likelihood.estimates)
    agree(sizes, "coefficients", len(layout.coefficient_names))


def _check_samples(samples: Samples, sizes: Sizes) -> None:
    require(len(samples) and samples.counts.dtype.kind == samples.dropped.dtype.kind == "i", "the counts are wrong")


# fmt: off
_FACTOR = Pair(TEXT, OneOf("lookup", "python", "literal"))
FORMULA = Section("formula", Encoder, check=_check_formula, fields=[
    Field("terms", List(List(_FACTOR)), "Each term's factors: a column, an expression or a number"),
    Field("variables", Named(OneOf("number", "boolean", "label", "date")), "The data's columns that it reads"),
    Field("constants", Named(VALUE), "The caller's numbers and lists that it refers to"),
    Field("learned", Named(VALUE), "What each transform learned, such as knots", attribute="state", was="state"),
    Field("levels", Named(List(LABEL, into=list, distinct=True)), "Each factor's levels, in order"),
    Field("row_dependent", List(TEXT), "Factors that read other rows", attribute="entangled", was="entangled"),
    Field("absorbed", Maybe(TEXT), "The factor that is left to the environments' levels", default=None),
    Field("dtypes", Named(Named(VALUE)), "Each variable's type, with its order or time zone", default={}),
    Field("replaced", Named(OneOf("caller", "corrected")), "Built-in functions that mean something else", default={}),
])

_PIECES = Maybe(Numbers("pieces", least=0, finite=True))
_SETTINGS = [
    Field("link_name", Maybe(OneOf(*LINKS)), "The link, if the family's name does not settle it"),
    Field("fixed_alpha", Maybe(Numbers(least=0, finite=True)), "A negative binomial's alpha, if it was given"),
    Field("middle", Maybe(COUNT), "The ordinal threshold that is 0"),
    Field("starts", _PIECES, "Where each piece of a baseline hazard starts"),
    Field("ends", _PIECES, "Where it ends"),
    Field("reference", _PIECES, "The increments of the cumulative hazard from which levels are measured"),
]
_UNSET = dict.fromkeys(own.name for own in _SETTINGS)

MODEL = Section("model", _model, check=_check_model, fields=[
    Field("outcome", TEXT, "The outcome's name"),
    Field("columns", List(TEXT, "columns", distinct=True), "The design's columns", attribute="names", was="names"),
    Field("terms", Named(List(COUNT)), "The positions of each term's columns"),
    Field("intercept", Maybe(COUNT), "The position of the constant column"),
    Field("family", TEXT, "The name of the outcome's family, which may be a user's own"),
    Field("settings", Section("family", dict, _SETTINGS), "What else defines a built-in family", default=_UNSET,
          attribute=lambda layout: _UNSET | layout.likelihood.settings),
    Field("by_class", FLAG, "Whether each class after the first has its own coefficients",
          attribute=lambda layout: layout.likelihood.by_class, was=lambda old: old["family"] == "multinomial"),
    Field("classes", List(LABEL, distinct=True), "A categorical outcome's labels, the reference first"),
    Field("labelled", FLAG, "Whether the input had names"),
    Field("formula", Maybe(FORMULA), "How new rows are encoded", attribute="encoder", was="encoder"),
    Field("environment", Maybe(TEXT), "The column that held the environments", default=None),
    Field("offsets", Named(Maybe(TEXT), key=OneOf(*OFFSETS)), "The column of each kind of offset", default={}),
    Field("absorbed", List(TEXT), "The columns that the absorbed factor would have", default=()),
    Field("adds_intercept", FLAG, "Whether the last column is a constant that new rows come without", default=False),
])

_COUNTS = List(COUNT, "samples", into=np.array)
SAMPLES = Section("samples", Samples, check=_check_samples, fields=[
    Field("kind", OneOf("environment", "source"), "What the samples are"),
    Field("labels", List(LABEL, "samples", distinct=True), "Their labels"),
    Field("rows", _COUNTS, "The rows used in each", attribute="counts", was="counts"),
    Field("dropped", _COUNTS, "The rows dropped from each"),
    Field("unplaced", COUNT, "Dropped rows that belong to none of them"),
    Field("weighted", FLAG, "Whether the rows had weights"),
    Field("clustered", FLAG, "Whether the rows had clusters"),
    Field("two_way", FLAG, "Whether they had two kinds", default=False),
    Field("groups", Maybe(_COUNTS), "The groups used in each, if `rows` counts binomial trials", default=None),
])
# fmt: on
