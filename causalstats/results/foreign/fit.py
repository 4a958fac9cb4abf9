"""What is known of a fit that was made elsewhere."""

import re
from dataclasses import dataclass, field

import numpy as np

_TRANSFORMED = re.compile(r"(?:np\.|numpy\.)?(log\w*|sqrt)\(")


@dataclass(frozen=True, eq=False)
class ExternalFit:
    """A fit's regression coefficients, and what they mean.

    Attributes
    ----------
    params, covariance : (k,) and (k, k)
    names : spelt as our own formulas spell them; None if there are none
    labelled : whether the names are the user's, and not x1, x2, ... made up for an array
    nobs : the number of rows, or 0 if it is unknown
    df : the degrees of freedom of its t statistics, infinite where they are normal
    link : the scale of the coefficients, such as "identity", "logit" or "log hazard"; None if it is unknown
    classes : a categorical outcome's labels; for a binary one, the non-event and then the event
    levels : by variable, the levels of each factor, as far as they are known
    from_formula : whether the library computed the columns, so that a transform in a name has learned from its rows
    others : the names of its parameters that are not effects, such as variances and thresholds, which are left out
    changes : in words, how ``align`` has converted it
    """

    params: np.ndarray
    covariance: np.ndarray
    names: tuple[str, ...] | None = None
    labelled: bool = False
    outcome: str = "y"
    nobs: int = 0
    df: float = np.inf
    link: str | None = None
    classes: tuple[str, ...] = ()
    levels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    from_formula: bool = False
    others: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()

    @property
    def scale(self) -> str | None:
        """The link, with any logarithm or root that was taken of the outcome."""
        transform = _TRANSFORMED.match(self.outcome)
        return self.link and f"the {self.link} link" + (f" on the outcome's {transform[1]}" if transform else "")
