"""What one fit has to work with."""

from dataclasses import dataclass, field
from typing import Any

from mercer.runtime.arrays import Floats, Rows
from mercer.runtime.moments import Moments
from mercer.runtime.monitor import Monitor
from mercer.runtime.resources import Resources


@dataclass
class Training:
    """Checked input: a regressor's y has a row for each target, and a classifier's is codes."""

    X: Rows
    y: Any
    weights: Floats
    resources: Resources = field(default_factory=Resources)
    monitor: Monitor = field(default_factory=Monitor)
    advice: list[str] = field(default_factory=list)
    """Ways in which the parameters do not suit the scale of the data."""

    def advise_on_tube(self, target: Moments, epsilon: float) -> None:
        """Say so if the tube is too wide for the target to matter."""
        reach = (target.high - target.low) / 2
        if 0 < reach <= epsilon:
            self.advice.append(
                f"The tube holds all the data, so the model is a constant: epsilon is {epsilon:g}, "
                f"and y is within {reach:.3g} of its middle. Lower epsilon, or scale the target."
            )
