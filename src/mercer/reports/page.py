"""One self-contained HTML page about a fitted model."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from html import escape
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from sklearn.base import is_regressor

from mercer.io.files import FilePath, writing
from mercer.reports import plots
from mercer.runtime.partitions import take
from mercer.tuning.table_model import TableModel
from mercer.tuning.tuned import Tuned

_MOST_SHUFFLED_COLUMNS, _MOST_SHUFFLED_ROWS, _MOST_CLASSES, _MOST_TARGETS = 150, 500, 30, 4
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 16px/1.45 system-ui, sans-serif; color: #222; background: #fff;
  max-width: 66rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }}
h2 {{ font-size: 1.15rem; margin: 1.8rem 0 .4rem }}
table {{ border-collapse: collapse }}
td {{ padding: .25rem 1.5rem .25rem 0; border-top: 1px solid #ddd; vertical-align: top;
  min-width: 6rem }}
.plots {{ display: grid; gap: 1.5rem;
  grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr)) }}
figure {{ margin: 0 }}
img {{ width: 100% }}
figcaption {{ color: #555; font-size: .9rem }}
</style>
<h1>{title}</h1>
{body}
</html>
"""


def _drawings(model: TableModel, X: Any, y: Any) -> Iterator[tuple[str, Callable[[Any], Any]]]:
    """Yield a caption and a way to draw, for each plot that suits the model."""
    actual, predicted = take(y, model.held_out_rows_), model.out_of_fold_
    if is_regressor(model):
        columns = (
            np.reshape(each, (len(actual), -1)).T[:_MOST_TARGETS] for each in (actual, predicted)
        )
        for index, pair in enumerate(zip(*columns, strict=True)):
            which = f"Target {index + 1}. " if actual.ndim > 1 else ""
            for kind, what in (("actual", "Actual values"), ("residual", "Errors")):
                caption = f"{which}{what} against predictions that were made without that row."
                yield caption, partial(plots.draw_errors, kind, *pair)
    elif len(model.classes_) <= _MOST_CLASSES:
        caption = "Each row's class against the one that was predicted without that row."
        yield caption, lambda ax: plots.draw_confusion(actual, predicted, model.classes_, ax)
    if isinstance(model, Tuned) and model.best_params_:
        yield "The search. The star is the winner.", lambda ax: plots.plot_search(model, ax)
    if X.shape[1] <= _MOST_SHUFFLED_COLUMNS:
        rows = np.sort(
            np.random.default_rng(0).permutation(model.held_out_rows_)[:_MOST_SHUFFLED_ROWS]
        )
        sample = take(X, rows)
        caption = f"How much the model leans on each column, on {len(rows)} training rows."
        yield caption, lambda ax: plots.plot_importance(model, sample, take(y, rows), 3, ax)


def _figure(caption: str, draw: Callable[[Any], Any]) -> str:
    figure, image = Figure((5.6, 4.4), layout="constrained"), io.BytesIO()
    # The browser draws the text, in any script, so glyphs that Matplotlib lacks do not matter.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings(action="ignore"):
        draw(figure.subplots())
        figure.savefig(image, format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    return (
        f'<figure><img alt="{caption}" src="{source}"><figcaption>{caption}</figcaption></figure>'
    )


def write_page(
    path: FilePath,
    title: str,
    sections: list[tuple[str, list[list[str]]]],
    model: Any,
    X: Any,
    y: Any,
) -> None:
    """Write tables of text, and the plots of a model that was fitted to X and y."""
    parts = []
    for heading, rows in sections:
        cells = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows)
        parts.append(
            f"<h2>{escape(heading)}</h2>\n<table><tr>{'</tr><tr>'.join(cells)}</tr></table>"
        )
    if isinstance(model, TableModel):
        figures = "\n".join(_figure(escape(words), draw) for words, draw in _drawings(model, X, y))
        parts.append(f'<h2>Plots</h2>\n<div class="plots">{figures}</div>')
    with writing(path) as stream:
        stream.write(
            _PAGE.format(title=escape(title), body="\n".join(parts)).encode(errors="replace")
        )
