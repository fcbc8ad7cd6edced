"""The records of kernels and their row maps. Their constructors check their parameters."""

from typing import Any

from mercer import kernels
from mercer.estimators.common.sklearn_kernels import sklearn_kernel_named
from mercer.io.model_files.checks import need
from mercer.io.model_files.migration import Upgrade
from mercer.io.model_files.record import Fields, Record, Stored, ValueRecord
from mercer.kernels import column_maps, row_maps
from mercer.kernels.names import KERNEL_NAMES, kernel_named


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
    ValueRecord("RBF", kernels.RBF),
    ValueRecord("Matern", kernels.Matern),
    ValueRecord("Laplacian", kernels.Laplacian),
    ValueRecord("RationalQuadratic", kernels.RationalQuadratic),
    ValueRecord("Periodic", kernels.Periodic),
    ValueRecord("Linear", kernels.Linear),
    ValueRecord("Cosine", kernels.Cosine),
    ValueRecord("Polynomial", kernels.Polynomial),
    ValueRecord("Sigmoid", kernels.Sigmoid),
    ValueRecord("Chi2", kernels.Chi2),
    ValueRecord("AdditiveChi2", kernels.AdditiveChi2),
    ValueRecord("Tanimoto", kernels.Tanimoto),
    ValueRecord("Precomputed", kernels.Precomputed),
    ValueRecord("Constant", kernels.Constant),
    ValueRecord("White", kernels.White),
    ValueRecord("Sum", kernels.Sum),
    ValueRecord("Product", kernels.Product),
    ValueRecord("Mapped", kernels.Mapped),
    ValueRecord("Columns", row_maps.Columns),
    ValueRecord("LengthScales", row_maps.LengthScales),
    ValueRecord("UnitRows", row_maps.UnitRows),
    ValueRecord("ColumnMaps", column_maps.ColumnMaps, attributes={"rises": "increments"}),
    ValueRecord("Mixing", column_maps.Mixing),
]


def _from_name(old: Stored) -> Stored:
    """Format 1 held a name, and a gamma, degree, coef0 and nu whether or not it had a use."""
    need(old.fields["name"] in KERNEL_NAMES, "name")
    numbers = {key: old.fields[key] for key in ("gamma", "degree", "coef0", "nu")}
    kernel = kernel_named(old.fields["name"], **numbers)
    record = next(record for record in RECORDS if record.cls is type(kernel))
    return Stored(record.name, record.fields_of(kernel))


FROM_FORMAT_1: dict[str, Upgrade] = {"Kernel": _from_name}
