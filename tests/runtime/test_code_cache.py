"""Compiled code on disk: it is used when it is right, and only then."""

import errno
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from numba import config

import mercer
from mercer.runtime import code_cache

SOURCES = {
    "constants": "OFFSET = 10\nUNUSED = 0\n",
    "helper": """
from mercer.runtime.jit import inlined
@inlined
def scaled(x):
    return 2 * x
""",
    "main": """
from mercer import example_helper
from mercer.example_constants import OFFSET
from mercer.runtime.jit import compiled
@compiled
def answer(x):
    return example_helper.scaled(x) + OFFSET
""",
}


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Imports the modules afresh, as a new process would: the answer, and whether it compiled."""
    monkeypatch.setattr(mercer, "__path__", [*mercer.__path__, str(tmp_path)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(config, "CACHE_DIR", "")
    for name, source in SOURCES.items():
        (tmp_path / f"example_{name}.py").write_text(source)

    def forget():
        for name in SOURCES:
            sys.modules.pop(f"mercer.example_{name}", None)
            vars(mercer).pop(f"example_{name}", None)
        code_cache._file_digest.cache_clear()

    def start(meanwhile=lambda: None):
        forget()
        function = importlib.import_module("mercer.example_main").answer
        meanwhile()
        return function(1), not function.stats.cache_hits

    yield start
    forget()


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_code_is_compiled_again_when_what_it_is_made_from_changes(start, tmp_path):
    assert start() == (12, True)
    edit(tmp_path / "example_constants.py", "UNUSED = 0", "UNUSED = 1")
    assert start() == (12, False)
    edit(tmp_path / "example_constants.py", "10", "20")
    assert start() == (22, True)
    edit(tmp_path / "example_helper.py", "2 *", "3 *")
    assert start() == (23, True)
    assert len(list(tmp_path.rglob("*.nbc"))) == 1


def test_an_upgrade_under_a_running_process_leaves_no_stale_code(start, tmp_path):
    assert start(lambda: edit(tmp_path / "example_helper.py", "2 *", "3 *")) == (12, True)
    assert start() == (13, True)


@pytest.mark.parametrize("is_wanted", [True, False])
def test_a_process_says_once_that_it_compiles(start, tmp_path, monkeypatch, capsys, is_wanted):
    monkeypatch.setattr(code_cache.compiling_notice, "is_wanted", is_wanted)
    start()
    edit(tmp_path / "example_constants.py", "10", "20")
    assert start() == (22, True)
    assert capsys.readouterr().err.count("compiling") == is_wanted
    code_cache.compiling_notice.is_wanted = True
    assert start() == (22, False)
    assert not capsys.readouterr().err


def test_a_damaged_file_is_replaced(start, tmp_path):
    start()
    (path,) = tmp_path.rglob("*.nbc")
    data = path.read_bytes()
    for content in (b"", data[:1000], data[:1000] + bytes(500) + data[1500:]):
        path.write_bytes(content)
        assert start() == (12, True)
    assert start() == (12, False)


def test_a_full_disk_only_costs_the_cache(start, monkeypatch):
    def full(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        assert start() == (12, True)
    assert start() == (12, True)


def make_read_only(monkeypatch, root):
    """Refuse writes under a folder. Permissions would not stop root."""
    temporary_file, write_bytes = tempfile.TemporaryFile, Path.write_bytes

    def allowed(path):
        if Path(path).is_relative_to(root):
            raise OSError(errno.EROFS, "Read-only file system")
        return path

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda dir: temporary_file(dir=allowed(dir)))
    monkeypatch.setattr(Path, "write_bytes", lambda path, data: write_bytes(allowed(path), data))


@pytest.mark.parametrize("is_named", [False, True])
def test_a_warm_cache_on_a_read_only_file_system_is_read(start, tmp_path, monkeypatch, is_named):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "named") if is_named else "")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    start()
    make_read_only(monkeypatch, tmp_path.anchor)
    assert start() == (12, False)
    edit(tmp_path / "example_constants.py", "10", "20")
    assert start() == start() == (22, True)


def test_what_a_read_only_cache_lacks_is_kept_in_the_next_folder(start, tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "named"))
    start()
    make_read_only(monkeypatch, tmp_path / "named")
    assert start() == (12, False)
    edit(tmp_path / "example_constants.py", "10", "20")
    assert [start(), start()] == [(22, True), (22, False)]


VECTORS = """
import numpy as np
from mercer.runtime.jit import compiled
from mercer.runtime.simd import load, max_of
@compiled
def largest(x):
    return max_of(load(x, 0) + 1.0)
print(largest(np.ones(64)), len(largest.stats.cache_hits))
"""


def test_each_cpu_has_its_own_code_and_a_change_to_the_vectors_reaches_it(tmp_path):
    package = tmp_path / "mercer"
    shutil.copytree(Path(mercer.__file__).parent / "runtime", package / "runtime")
    (package / "__init__.py").touch()
    (package / "example.py").write_text(VECTORS)

    def outputs(*cpus):
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": ""}
        command = [sys.executable, "-c", "import mercer.example"]
        processes = [
            subprocess.Popen(command, env=environment | cpu, stdout=subprocess.PIPE, text=True)
            for cpu in cpus
        ]
        return [process.communicate()[0].strip() for process in processes]

    own, plain = {}, {"NUMBA_CPU_NAME": "generic"}
    assert outputs(own, plain) == ["2.0 0", "2.0 0"]
    assert outputs(own, plain) == ["2.0 1", "2.0 1"]
    edit(package / "runtime" / "simd.py", "b: builder.fadd(", "b: builder.fsub(")
    assert outputs(own) == ["0.0 0"]
