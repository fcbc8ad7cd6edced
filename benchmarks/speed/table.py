"""Formats the results of ``fits`` as Markdown tables."""

from collections import defaultdict
from statistics import geometric_mean

import numpy as np

COLUMNS = [
    *("data", "rows x columns", "model", "library", "runs", "fit s", "ratio", "predict s", "ratio"),
    *("peak MB", "test error", "gap", "differs"),
]
HEADER = f"|{'|'.join(COLUMNS)}|\n|{'-|' * len(COLUMNS)}"


def _cell(result, key, style):
    return format(result[key], style) if key in result else ""


def _bound(result):
    return ">" if result.get("stopped") else ""


def _ratio(peer, ours, key):
    if peer is ours or key not in peer:
        return ""
    return f"{_bound(peer)}{peer[key] / ours[key]:.1f}"


def rows(case, results):
    """Yield a table row for Mercer, then one for each peer."""
    ours = results["mercer"]
    label = f"{case.data.name}|{ours['shape'][0]:,} x {ours['shape'][1]:,}"
    label += f"|{case.model}({case.settings})"
    for library, result in results.items():
        differs = ""
        if result is not ours and "predictions" in result and case.model != "LSSVR":
            differs = f"{np.abs(np.subtract(result['predictions'], ours['predictions'])).max():.0e}"
        cells = [
            label if result is ours else "||",
            library,
            _cell(result, "runs", "d"),
            _bound(result) + _cell(result, "fit", ".3g"),
            _ratio(result, ours, "fit"),
            _cell(result, "predict", ".2g"),
            _ratio(result, ours, "predict"),
            _cell(result, "memory", ".0f"),
            _cell(result, "error", ".4f"),
            _cell(result, "gap", ".1e")
            + ("" if result.get("converged", True) else " (not converged)"),
            differs,
        ]
        yield f"|{'|'.join(cells)}|"


def summary(measured):
    """Yield a table of each group's mean and worst speed-up over each case's fastest peer."""
    ratios = defaultdict(list)
    for case, results in measured:
        for key in ("fit", "predict"):
            times = [results[peer][key] for peer in case.peers if key in results.get(peer, ())]
            if times:
                for group in case.groups:
                    ratios[group, key].append(min(times) / results["mercer"][key])
    if ratios:
        yield "\n|group|step|cases|geometric mean|worst|\n|-|-|-|-|-|"
    for (group, key), values in ratios.items():
        yield f"|{group}|{key}|{len(values)}|{geometric_mean(values):.1f}x|{min(values):.1f}x|"
