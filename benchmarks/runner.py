"""The command line of the benchmarks."""

import argparse
import compileall
import sys
import time
from pathlib import Path

import mercer
from benchmarks import onnx_tables
from benchmarks.checks import suite as checks
from benchmarks.measure import blas_in_use
from benchmarks.peers import Peers
from benchmarks.processes import failures, logging_failure
from benchmarks.quality import (
    ablation,
    accuracy,
    accuracy_suite,
    compact,
    counts,
    text,
    tuning,
    uncertainty,
)
from benchmarks.quality.accuracy_data import REFERENCE_FILE
from benchmarks.speed import (
    alphas,
    explanations,
    fits,
    gaussian_process,
    grid_search,
    penalties,
    quantiles,
    ridge_corners,
    sweep,
)
from benchmarks.speed.suites import SUITES
from benchmarks.system import cluster, cluster_default, commands, products, serving, startup

TABLES = {
    "speed": {
        "sweep": sweep.table,
        "ridge_corners": ridge_corners.table,
        "tuned_grid": grid_search.table,
        "penalties": penalties.table,
        "gaussian_process": gaussian_process.table,
        "quantiles": quantiles.table,
        "alphas": alphas.table,
        "explanations": explanations.table,
    },
    "quality": tuning.TABLES | accuracy.TABLES | uncertainty.TABLES,
    "checks": {"checks": checks.table, "onnx_tables": onnx_tables.table},
    "system": {
        "commands": commands.table,
        "cluster": cluster.table,
        "cluster_default": cluster_default.table,
        "products": products.table,
        "startup": startup.table,
        "serving": serving.table,
    },
}
"""The suites that format their own tables, by group: functions of the data folder and --only."""
REFERENCE_TABLES = accuracy_suite.TABLES | {
    "accuracy_counts": counts.table,
    "text": text.table,
    "ablation": ablation.table,
    **compact.TABLES,
    "intervals_suite": uncertainty.suite,
}
"""The quality suites on the tables of ``REFERENCE_FILE``. These functions also take the peers."""
GROUPS = (
    dict.fromkeys(SUITES, "speed")
    | {name: group for group, tables in TABLES.items() for name in tables}
    | dict.fromkeys(REFERENCE_TABLES, "quality")
)
"""Each suite's group, which is the subfolder of --output that gets its table."""
METHOD_PAGE = "../../../docs/benchmarks/README.md"
"""The page that describes the method, relative to a table in benchmarks/results."""


def _options():
    names = list(GROUPS)
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description="Time Mercer and its peers."
    )
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("--suite", nargs="+", choices=names, default=names)
    parser.add_argument(
        "--only", default="", help="run the cases whose data or model has this text"
    )
    parser.add_argument("--output", type=Path, help="write each whole table under this folder")
    parser.add_argument("--peer-file", type=Path, help="keep peers' results here, and reuse them")
    parser.add_argument("--no-peers", action="store_true", help="run Mercer alone")
    options = parser.parse_args()
    for folder in filter(None, (options.data, options.output)):
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")
    if options.output and (options.only or options.no_peers):
        parser.error("--output writes whole tables, so it takes neither --only nor --no-peers")
    return options


def _lines(name, options, peers):
    yield f"# Benchmark: {name}\n\n[Method and data]({METHOD_PAGE}). BLAS: {blas_in_use()}.\n"
    if name in SUITES:
        yield from fits.suite_table(SUITES[name](), options.data, options.only, peers)
    elif name in REFERENCE_TABLES:
        yield from REFERENCE_TABLES[name](options.data.resolve(), options.only, peers)
    else:
        yield from TABLES[GROUPS[name]][name](options.data.resolve(), options.only)


def main():
    options = _options()
    peers = None if options.no_peers else Peers(options.peer_file)
    # The peers' installers wrote their bytecode, which an editable install may lack.
    compileall.compile_dir(Path(mercer.__file__).parent, quiet=1)
    unfinished = []
    for name in options.suite:
        if name in REFERENCE_TABLES and not (options.data / REFERENCE_FILE).exists():
            print(f"{name} is skipped: {options.data} has no {REFERENCE_FILE}.\n", flush=True)
            continue
        lines, n_failures, started = [], len(failures), time.perf_counter()
        with logging_failure(name):
            for line in _lines(name, options, peers):
                print(line, flush=True)
                lines.append(line)
        print(f"\n{name} took {(time.perf_counter() - started) / 60:.1f} minutes.\n", flush=True)
        if len(failures) > n_failures:
            unfinished.append(name)
        elif options.output:
            path = options.output / GROUPS[name] / f"{name}.md"
            path.parent.mkdir(exist_ok=True)
            path.write_text("\n".join(lines) + "\n")
    if unfinished:
        sys.exit(f"These suites had failures, so they have no new table: {' '.join(unfinished)}")
