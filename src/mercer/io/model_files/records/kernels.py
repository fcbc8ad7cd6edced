"""The records of kernels and their row maps. Their constructors check their parameters."""

from typing import Any

from mercer import kernels
from mercer.estimators.common.sklearn_kernels import sklearn_kernel_named
from mercer.io.model_files.checks import need
from mercer.io.model_files.migration import Upgrade
from mercer.io.model_files.record import Fields, Record, Stored, ValueRecord
from mercer.kernels import column_maps, row_maps
from mercer.kernels.names import KERNEL_NAMES, kernel_named

_STATIONARY = ("columns", "length_scale", "length_scale_bounds")


class _SklearnRecord(Record):
    """Stands for all of scikit-learn's kernels that Mercer has too, which load as they were."""

    def fields_of(self, value: Any) -> Fields:
        return {"kind": type(value).__name__, "parameters": value.get_params(deep=False)}

    def build(self, fields: Fields) -> Any:
        need(fields.keys() == {"kind", "parameters"}, f"fields in {self.name}")
        kernel = sklearn_kernel_named(fields["kind"], fields["parameters"])
        need(kernel is not None, "kernel")
        return kernel


SKLEARN_KERNEL = _SklearnRecord("ScikitLearnKernel", _SklearnRecord)

RECORDS: list[Record] = [
    SKLEARN_KERNEL,
    ValueRecord("RBF", kernels.RBF, (*_STATIONARY, "gamma")),
    ValueRecord("Matern", kernels.Matern, (*_STATIONARY, "gamma", "nu")),
    ValueRecord("Laplacian", kernels.Laplacian, (*_STATIONARY, "gamma")),
    ValueRecord(
        "RationalQuadratic", kernels.RationalQuadratic, (*_STATIONARY, "alpha", "alpha_bounds")
    ),
    ValueRecord("Periodic", kernels.Periodic, (*_STATIONARY, "periodicity", "periodicity_bounds")),
    ValueRecord("Linear", kernels.Linear, ("columns",)),
    ValueRecord("Cosine", kernels.Cosine, ("columns",)),
    ValueRecord("Polynomial", kernels.Polynomial, ("columns", "degree", "gamma", "coef0")),
    ValueRecord("Sigmoid", kernels.Sigmoid, ("columns", "gamma", "coef0")),
    ValueRecord("Chi2", kernels.Chi2, ("columns", "gamma")),
    ValueRecord("AdditiveChi2", kernels.AdditiveChi2, ("columns",)),
    ValueRecord("Tanimoto", kernels.Tanimoto, ("columns",)),
    ValueRecord("Precomputed", kernels.Precomputed, ()),
    ValueRecord("Constant", kernels.Constant, ("constant_value", "constant_value_bounds")),
    ValueRecord("White", kernels.White, ("noise_level", "noise_level_bounds")),
    ValueRecord("Sum", kernels.Sum, ("k1", "k2")),
    ValueRecord("Product", kernels.Product, ("k1", "k2")),
    ValueRecord("Mapped", kernels.Mapped, ("kernel", "row_map")),
    ValueRecord("Columns", row_maps.Columns, ("columns",)),
    ValueRecord("LengthScales", row_maps.LengthScales, ("length_scale",)),
    ValueRecord("UnitRows", row_maps.UnitRows, ()),
    ValueRecord(
        "ColumnMaps", column_maps.ColumnMaps, ("columns", "starts", "lows", "highs", "rises")
    ),
    ValueRecord("Mixing", column_maps.Mixing, ("matrix",)),
]


def _from_name(old: Stored) -> Stored:
    """Format 1 held a name, and a gamma, degree, coef0 and nu whether or not it had a use."""
    need(old.fields["name"] in KERNEL_NAMES, "name")
    numbers = {key: old.fields[key] for key in ("gamma", "degree", "coef0", "nu")}
    kernel = kernel_named(old.fields["name"], **numbers)
    record = next(record for record in RECORDS if record.cls is type(kernel))
    return Stored(record.name, record.fields_of(kernel))


FROM_FORMAT_1: dict[str, Upgrade] = {"Kernel": _from_name}
