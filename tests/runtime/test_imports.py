"""Numba's internals are imported in one place, and a failed import shows its cause."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import mercer


def test_numbas_internals_are_imported_in_one_place():
    internal = re.compile(r"^\s*(from|import) (llvmlite|numba\.(?!extending))", re.MULTILINE)
    sources = Path(mercer.__file__).parent.rglob("*.py")
    found = [path.name for path in sources if internal.search(path.read_text(encoding="utf-8"))]
    assert found == ["numba_internals.py"]


@pytest.mark.parametrize("name", ["Ridge", "kernels"])
def test_a_failed_import_raises_its_cause(name):
    change = "from numba.core import caching; del caching.NullCache"
    command = [sys.executable, "-c", f"{change}; from mercer import {name}"]
    last_line = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()[-1]
    assert last_line.startswith("ImportError")
    assert "has no attribute 'NullCache'" in last_line


def test_a_disabled_compiler_is_named():
    command = [sys.executable, "-c", "from mercer import kernels"]
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    errors = subprocess.run(command, env=environment, capture_output=True, text=True).stderr
    assert errors.splitlines()[-1].startswith("ImportError: Mercer cannot run with NUMBA_DISABLE")
