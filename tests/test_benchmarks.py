"""The rules that make the benchmarks' figures fair."""

import os
from collections import Counter
from pathlib import Path

import numba
import pytest

from benchmarks import measure, processes
from benchmarks.speed import suites


def test_only_as_many_runs_count_as_the_slowest_side_had():
    assert measure.best_of_equal_runs([[3, 2, 1], [9, 8]]) == [2, 8]


def test_a_run_that_compiles_is_repeated():
    calls, increment = [], numba.njit(lambda number: number + 1)
    measure.one_run(lambda: calls.append(increment(1)))
    assert len(calls) == 2
    measure.one_run(lambda: calls.append(increment(1)))
    assert len(calls) == 3


def test_each_value_of_c_is_paired_with_each_gamma():
    counts = Counter((case.parameters["C"], case.gamma_factor) for case in suites.svr())
    assert len(counts) == 9
    assert set(counts.values()) == {3, 4}


def test_a_worker_recovers_from_an_error_and_a_crash():
    with processes.Worker() as worker:
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            worker.call(divmod, 1, 0)
        with pytest.raises(EOFError):
            worker.call(os._exit, 1)
        assert worker.call(divmod, 7, 2) == (3, 1)


def test_each_suite_writes_its_table_where_the_docs_have_it():
    pytest.importorskip("distributed")
    from benchmarks.runner import GROUPS

    tables = Path(__file__).parents[1].glob("docs/benchmarks/*/*.md")
    assert {table.stem: table.parent.name for table in tables} == GROUPS
