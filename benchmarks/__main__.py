"""The command line of the benchmarks."""

import argparse
import importlib.util
import json
from pathlib import Path

from benchmarks import (
    accuracy,
    alphas,
    checks,
    cluster,
    commands,
    gaussian_process,
    onnx_tables,
    penalties,
    products,
    quantiles,
    ridge_corners,
    startup,
    sweep,
    table,
    tuning,
    uncertainty,
)
from benchmarks.contenders import MODULES
from benchmarks.measure import measure
from benchmarks.suites import SUITES

TABLES = (
    accuracy.TABLES
    | tuning.TABLES
    | uncertainty.TABLES
    | {"gaussian_process": gaussian_process.table}
    | {
        module.__name__.rpartition(".")[2]: module.table
        for module in (
            commands,
            cluster,
            sweep,
            onnx_tables,
            penalties,
            products,
            checks,
            startup,
            quantiles,
            alphas,
            ridge_corners,
        )
    }
)
"""Suites that lay out their own tables, from the data folder and the text of --only."""


def _peer_result(peer, case, ours, options, known):
    # LSSVR's peer is KernelRidge, so one run serves both.
    key = f"{peer} {case.model.replace('LSSVR', 'KernelRidge')} {case.data} {case.settings}"
    if key not in known:
        known[key] = measure(peer, case, options.data, ours)
        if options.peer_file:
            options.peer_file.write_text(json.dumps(known))
    return known[key]


def _suite_table(name, options, known):
    if name in TABLES:
        yield from TABLES[name](options.data, options.only)
        return
    yield table.HEADER
    measured = []
    for case in SUITES[name]():
        if options.only in f"{case.data.name} {case.model}({case.settings})":
            results = {"mercer": measure("mercer", case, options.data)}
            for peer in case.peers:
                if not options.no_peers and importlib.util.find_spec(
                    MODULES[peer][0].partition(".")[0]
                ):
                    results[peer] = _peer_result(peer, case, results["mercer"], options, known)
            measured.append((case, results))
            yield from table.rows(case, results)
    yield from table.summary(measured)


def main():
    names = [*SUITES, *TABLES]
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description="Time Mercer and its peers."
    )
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("--suite", nargs="+", choices=names, default=names)
    parser.add_argument(
        "--only", default="", help="run the cases whose data or model has this text"
    )
    parser.add_argument("--output", type=Path, help="write each suite's table into this folder")
    parser.add_argument("--peer-file", type=Path, help="keep peers' results here, and reuse them")
    parser.add_argument("--no-peers", action="store_true", help="run Mercer alone")
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a folder")
    has_results = options.peer_file and options.peer_file.exists()
    known = json.loads(options.peer_file.read_text()) if has_results else {}
    for name in options.suite:
        lines = [f"# Benchmark: {name}\n\n[Method and data](README.md)\n"]
        print(f"\n# {name}\n")
        for line in _suite_table(name, options, known):
            print(line, flush=True)
            lines.append(line)
        if options.output:
            (options.output / f"{name}.md").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
