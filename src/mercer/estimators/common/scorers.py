"""What Mercer needs to know of scikit-learn's scorers."""

import inspect
from collections.abc import Callable
from typing import Any


def takes_weights(scorer: Callable[..., Any]) -> bool:
    """Say whether a scorer can be given ``sample_weight``.

    One from ``make_scorer`` passes its keywords on, so only its metric's signature tells.
    """
    parameters = inspect.signature(getattr(scorer, "_score_func", scorer)).parameters.values()
    return any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in parameters)
