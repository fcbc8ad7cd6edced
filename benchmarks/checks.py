"""The random problems and the fuzzing, as a suite."""

from benchmarks import fuzz, random_problems


def table(folder, only):
    yield "## Random problems\n"
    yield from random_problems.run(5000)
    yield "\n## Damaged files\n"
    yield from fuzz.run(15_000)
