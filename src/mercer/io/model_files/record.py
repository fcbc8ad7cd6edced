"""Records: which fields a class has in a file, and how it is built from them."""

import dataclasses
import inspect
import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any

from mercer.io.model_files.checks import is_a, need

Fields = dict[str, Any]
_FIT_ONLY_PARAMETERS = ("cv", "scoring", "optimizer", "random_state", "members")


@dataclass(frozen=True)
class Stored:
    """A record's name and fields as a file has them: plain data, which nothing has checked."""

    name: str
    fields: Fields


@dataclass(frozen=True)
class Record(ABC):
    """How one class is written and read."""

    name: str
    cls: type
    check: Callable[[Any], None] = field(default=lambda value: None, kw_only=True)
    """Raises unless the loaded object's parts fit together. Each part is already checked."""

    @abstractmethod
    def fields_of(self, value: Any) -> Fields:
        """Return what the file holds of an object."""

    @abstractmethod
    def build(self, fields: Fields) -> Any:
        """Return the checked object."""


@dataclass(frozen=True)
class ValueRecord(Record):
    """For a class that keeps its constructor's arguments. Their annotations are enforced."""

    fields: tuple[str, ...] = ()
    """The names in the file. By default, those of the constructor's arguments."""
    attributes: Mapping[str, str] = field(default_factory=dict)
    """The class's name for a field, where that is not the file's."""
    left_out: tuple[str, ...] = ()
    """Arguments that are not saved, and get their defaults."""

    @cached_property
    def arguments(self) -> dict[str, str]:
        """The constructor's argument for each field."""
        in_file = {argument: name for name, argument in self.attributes.items()}
        taken = inspect.signature(self.cls).parameters
        names = self.fields or [in_file.get(n, n) for n in taken if n not in self.left_out]
        return {name: self.attributes.get(name, name) for name in names}

    @cached_property
    def _hints(self) -> dict[str, Any]:
        cls: Any = self.cls
        return typing.get_type_hints(cls if dataclasses.is_dataclass(cls) else cls.__init__)

    def fields_of(self, value: Any) -> Fields:
        return {name: getattr(value, argument) for name, argument in self.arguments.items()}

    def build(self, fields: Fields) -> Any:
        need(fields.keys() == self.arguments.keys(), f"fields in {self.name}")
        arguments = {}
        for name, argument in self.arguments.items():
            need(is_a(fields[name], self._hints.get(argument, Any)), name)
            arguments[argument] = fields[name]
        value = self.cls(**arguments)
        self.check(value)
        return value


@dataclass(frozen=True)
class Attribute:
    """A field of a fitted estimator, the attribute that holds it, and its type."""

    name: str
    attribute: str
    hint: Any
    is_optional: bool = False


@dataclass(frozen=True)
class EstimatorRecord(Record):
    """For an estimator: its ``parameters`` and, once it is fitted, these fields."""

    fitted: Sequence[Attribute]
    restore: Callable[[Any], None] = field(default=lambda estimator: None, kw_only=True)
    """Sets the fitted attributes that follow from the saved ones."""

    def fields_of(self, value: Any) -> Fields:
        parameters = value.get_params(deep=False)
        for name in _FIT_ONLY_PARAMETERS:
            # Splitters, scorers, optimisers and generators are code, and no prediction needs them.
            if name in parameters and not isinstance(parameters[name], str | Integral):
                parameters[name] = None
        fields = {"parameters": parameters}
        for each in self.fitted:
            if each.attribute in vars(value):
                fields[each.name] = getattr(value, each.attribute)
        return fields

    def build(self, fields: Fields) -> Any:
        names = fields.keys() - {"parameters"}
        need(names <= {each.name for each in self.fitted}, f"fields in {self.name}")
        estimator = self.cls(**fields["parameters"])
        if not self.is_fitted(fields):
            return estimator
        for each in self.fitted:
            if each.name in fields or not each.is_optional:
                need(each.name in fields and is_a(fields[each.name], each.hint), each.name)
                setattr(estimator, each.attribute, fields[each.name])
        self.check(estimator)
        self.restore(estimator)
        return estimator

    def is_fitted(self, fields: Fields) -> bool:
        """Say whether these are the fields of a fitted estimator."""
        return any(each.name in fields for each in self.fitted if not each.is_optional)
