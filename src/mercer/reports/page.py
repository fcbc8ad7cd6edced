"""One self-contained HTML page about a fitted model."""

import base64
from collections.abc import Iterator
from html import escape
from importlib.resources import files
from typing import Any

from sklearn.base import is_regressor

from mercer.io.files import FilePath, writing
from mercer.io.tables.datasets import FileData
from mercer.reports import figures
from mercer.reports.examples import explained_rows
from mercer.reports.facts import ReportFacts
from mercer.reports.figures import Drawing
from mercer.reports.findings import findings_of
from mercer.table_models.table_model import TableModel

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
{style}</style>
<h1>{title}</h1>
{body}
</html>
"""
_EFFECTS = (
    "Each plot shows the average prediction{of} when one column is changed and the others are left "
    "as they are. Grey bars, and percentages in brackets, show where the rows lie: trust a plot "
    "least where they are few. These are patterns in the data, and need not be causes."
)
_EXAMPLES = (
    "Three rows of the data. Each starts from an average row, and each of its cells then moves the "
    "prediction up or down."
)
_SCORES = " The numbers are on the scale of the model's score: the higher, the likelier."


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"


def _figure(drawing: Drawing) -> str:
    source = f"data:image/svg+xml;base64,{base64.b64encode(drawing.svg()).decode()}"
    return (
        f'<figure class="{drawing.size}">{_tag("h3", drawing.title)}'
        f'<img alt="{escape(drawing.title)}" src="{source}">'
        f"{_tag('figcaption', drawing.caption)}</figure>"
    )


def _plots(drawings: list[Drawing]) -> str:
    return '<div class="plots">\n' + "\n".join(map(_figure, drawings)) + "\n</div>"


def _opening(facts: ReportFacts) -> Iterator[str]:
    yield "<dl>"
    for heading, statement, detail in findings_of(facts):
        yield f"{_tag('dt', heading)}<dd>{_tag('strong', statement)} {escape(detail)}</dd>"
    yield "</dl>"


def _pictures(facts: ReportFacts) -> Iterator[str]:
    if drawings := figures.check_drawings(facts):
        yield _tag("h2", "Predictions against what happened")
        yield _plots(drawings)
    if drawings := figures.effect_drawings(facts):
        names = facts.target_names
        of = f" of {names[0]}" if is_regressor(facts.model) else ""
        if importances := figures.importance_drawings(facts):
            yield _tag("h2", "What drives the predictions")
            yield _plots(importances)
        yield _tag("h2", "How each column moves the prediction")
        yield _tag("p", _EFFECTS.format(of=of))
        yield _plots(drawings)


def _table(heading: str, rows: list[list[str]]) -> str:
    lines = "".join(f"<tr>{''.join(_tag('td', cell) for cell in row)}</tr>" for row in rows)
    return f"{_tag('h3', heading)}\n<table>{lines}</table>"


def _examples(facts: ReportFacts) -> Iterator[str]:
    if len(facts.importances) > 1:
        yield _tag("h2", "Why it predicts what it does")
        yield _tag("p", _EXAMPLES + ("" if is_regressor(facts.model) else _SCORES))
        tables = (f'<div class="small">{_table(*each)}</div>' for each in explained_rows(facts))
        yield f'<div class="plots">{"".join(tables)}</div>'


def write_page(
    path: FilePath,
    model: Any,
    data: FileData,
    source: str,
    notes: list[str],
    sections: list[tuple[str, list[list[str]]]],
) -> None:
    """Write the findings, notes and plots of a model of the data, and then tables of details.

    ``source`` names the data's file.
    """
    items = "".join(_tag("li", note) for note in notes)
    remarks = [_tag("h2", "Notes on the data and the fit"), f"<ul>{items}</ul>"] if notes else []
    details = [_tag("h2", "Details, for the analyst"), *(_table(*each) for each in sections)]
    title = f"Finding unusual rows in {source}"
    parts = remarks + details
    if isinstance(model, TableModel):
        facts = ReportFacts(model, data)
        title = f"Predicting {', '.join(facts.target_names)} in {source}"
        search = _plots(figures.search_drawings(facts))
        parts = [*_opening(facts), *remarks, *_pictures(facts), *_examples(facts), *details, search]
    style = files("mercer.reports").joinpath("page.css").read_text("utf-8")
    page = _PAGE.format(title=escape(title), style=style, body="\n".join(parts))
    with writing(path) as stream:
        stream.write(page.encode(errors="replace"))
