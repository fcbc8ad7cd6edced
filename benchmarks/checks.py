"""The random problems and the fuzzing, as a suite."""

from benchmarks import fuzz, random_problems


def table(folder, only):
    yield "## Random problems\n"
    lines = list(random_problems.run(5000))
    yield from lines
    yield "\n## Damaged files\n"
    yield from fuzz.run(15_000)
    if any(map(random_problems.is_fault, lines)):
        raise SystemExit("The random problems found a fault.")
