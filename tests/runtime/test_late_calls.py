import numba
import numpy as np
import pytest

from mercer.runtime import late_calls
from mercer.runtime.late_calls import late


@numba.njit
def head_and_total(values, count):
    if count > len(values):
        raise IndexError("too many")
    return values[:count].copy(), values.sum()


_head_and_total = late(head_and_total)


@numba.njit(nogil=True)
def twice(values, count):
    head, total = _head_and_total(values, count)
    return head, total + _head_and_total(values, 1)[1]


def test_a_late_call_returns_and_raises_as_a_direct_one(monkeypatch):
    values = np.arange(5.0)

    def interrupt(name):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(late_calls, "import_module", interrupt)
        with pytest.raises(KeyboardInterrupt):
            twice(values, 2)
    for dtype in (np.float64, np.float32):
        head, total = twice(values.astype(dtype), 2)
        assert (head.tolist(), head.dtype, total) == ([0, 1], dtype, 20)
    with pytest.raises(IndexError, match="too many"):
        twice(values, 6)
