"""The one data path: arrays, frames or a formula become a design with mergeable per-sample summaries."""

from causalstats.data.basis import Basis
from causalstats.data.design import Design
from causalstats.data.inputs import Inputs
from causalstats.data.layout import Layout
from causalstats.data.rows import Rows
from causalstats.data.samples import Samples
from causalstats.data.source import Source
from causalstats.data.transforms import caller_scope

__all__ = ["Basis", "Design", "Inputs", "Layout", "Rows", "Samples", "Source", "caller_scope"]
