"""What kernels and row maps share: parameters that scikit-learn can clone, set and search."""

import dataclasses
import math
from collections import defaultdict
from typing import Any, Self

import numpy as np

_MAX_NUMBERS_PRINTED = 12


def _are_equal(first: Any, second: Any) -> bool:
    if isinstance(first, Parameterised):
        return first == second
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_are_equal, first, second))
    return bool(np.array_equal(first, second))


def _printed(value: Any) -> str:
    if not isinstance(value, np.ndarray | np.generic):
        return repr(value)
    if value.size > _MAX_NUMBERS_PRINTED:
        return f"<array of shape {value.shape}>"
    return repr(value.tolist())


@dataclasses.dataclass(eq=False, repr=False)
class Parameterised:
    """A dataclass whose fields are its parameters. ``__post_init__`` checks them, and changes none.

    Subclasses are declared with ``@dataclass(eq=False, repr=False)``.
    """

    def __post_init__(self) -> None:
        """Raise a ValueError that names a parameter with a value that is not accepted."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters. With ``deep``, those of the parts too, as ``part__name``."""
        parameters = {}
        for field in dataclasses.fields(self):
            value = parameters[field.name] = getattr(self, field.name)
            if deep and isinstance(value, Parameterised):
                for name, inner in value.get_params().items():
                    parameters[f"{field.name}__{name}"] = inner
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        """Change parameters, named as in ``get_params``. A part is replaced, not altered."""
        own = self.get_params(deep=False)
        nested: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, value in parameters.items():
            name, _, inner = key.partition("__")
            if name not in own or (inner and not isinstance(own[name], Parameterised)):
                raise ValueError(
                    f"Invalid parameter {key!r} for {self!r}. It has {list(self.get_params())}."
                )
            if inner:
                nested[name][inner] = value
            else:
                own[name] = value
        for name, changes in nested.items():
            own[name] = dataclasses.replace(own[name]).set_params(**changes)
        self.__dict__ = vars(type(self)(**own))
        return self

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        names = (field.name for field in dataclasses.fields(self))
        return all(_are_equal(getattr(self, name), getattr(other, name)) for name in names)

    def __repr__(self) -> str:
        changed = (
            f"{field.name}={_printed(getattr(self, field.name))}"
            for field in sorted(dataclasses.fields(self), key=lambda field: bool(field.kw_only))
            if not _are_equal(getattr(self, field.name), field.default)
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    def _require(self, name: str, is_accepted: Any, accepted: str) -> None:
        if not is_accepted:
            raise ValueError(
                f"The {name!r} parameter of {type(self).__name__} must be {accepted}. "
                f"Got {_printed(getattr(self, name))}."
            )

    def _check_number(self, name: str, minimum: float = -np.inf) -> None:
        value = getattr(self, name)
        accepted = "a finite number" if minimum == -np.inf else f"a finite number >= {minimum:g}"
        self._require(name, _is_number(value) and value >= minimum, accepted)

    def _check_positive(self, name: str, may_be_vector: bool = False) -> None:
        value, accepted = getattr(self, name), "a finite number > 0"
        items = [value]
        if may_be_vector:
            accepted += ", or one for each column"
            if not _is_number(value):
                items = items_of(value)
        self._require(
            name, items and all(_is_number(item) and item > 0 for item in items), accepted
        )


def items_of(value: Any) -> list[Any]:
    """Return the items of a list, tuple, range or flat array, and none for anything else."""
    if isinstance(value, np.ndarray):
        return value.tolist() if value.ndim == 1 else []
    return list(value) if isinstance(value, list | tuple | range) else []


def _is_number(value: Any) -> bool:
    return isinstance(value, float | int | np.floating | np.integer) and math.isfinite(value)
