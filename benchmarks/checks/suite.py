"""The ``checks`` suite: random problems and corrupted files."""

from benchmarks import random_problems
from benchmarks.checks import fuzz

SECTIONS = [("Random problems", random_problems.run, 2000), ("Damaged files", fuzz.run, 15_000)]


def table(folder, only):
    n_faults = 0
    for title, run, count in SECTIONS:
        if only in title:
            yield f"## {title}"
            for line in run(count):
                n_faults += random_problems.is_fault(line)
                yield line
            yield ""
    if n_faults:
        raise RuntimeError(f"The checks found {n_faults} faults.")
