"""The records of kernels."""

from mercer.io.model_files.checks import need
from mercer.io.model_files.migration import Upgrade, changed
from mercer.io.model_files.record import Record, ValueRecord
from mercer.kernels.kernel import KERNEL_NAMES, Kernel


def _check_kernel(kernel: Kernel) -> None:
    need(kernel.name in KERNEL_NAMES and 0 <= kernel.degree < 2**31, "kernel parameters")


RECORDS: list[Record] = [
    ValueRecord(
        "Kernel",
        Kernel,
        ("name", "gamma", "degree", "coef0", "nu"),
        left_out=("function",),
        check=_check_kernel,
    ),
]

FROM_FORMAT_1: dict[str, Upgrade] = {"Kernel": changed(dropped=["function"])}
