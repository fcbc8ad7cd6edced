"""The rules that make the benchmarks' figures fair."""

import os
from collections import Counter
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import pytest

from benchmarks import measure, processes
from benchmarks.peers import Peers
from benchmarks.quality import ablation, accuracy_data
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


def test_a_peer_is_measured_once_for_all_runs_with_the_same_file(tmp_path):
    path = tmp_path / "peers.json"
    assert Peers(path).result("peer", lambda: {"seconds": 1}) == {"seconds": 1}
    assert Peers(path).result("peer", lambda: {"seconds": 2}) == {"seconds": 1}


def test_the_reference_split_tests_only_the_classes_that_train(tmp_path):
    order = np.random.default_rng(0).permutation(30)
    frame = pd.DataFrame({"row": range(30), "target": np.where(np.arange(30) == order[0], 1, 0)})
    (tmp_path / "suite").mkdir()
    frame.to_parquet(tmp_path / "suite/page_blocks.parquet")
    split = accuracy_data.reference_split(tmp_path, "page_blocks", 15)
    assert list(split.X_test["row"]) == list(order[1:10])
    assert list(split.X["row"]) == list(order[10:25])


def test_each_ablation_patches_a_name_that_exists():
    for each in ablation.ablations():
        with each.patch:
            pass


def test_each_suite_writes_its_table_where_the_results_have_it():
    pytest.importorskip("distributed")
    from benchmarks.runner import GROUPS

    tables = Path(__file__).parents[1].glob("benchmarks/results/*/*.md")
    assert {table.stem: table.parent.name for table in tables} == GROUPS
