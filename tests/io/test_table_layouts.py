"""Where a file's table is, what its rows and numbers are, and which files are refused."""

import datetime
import io
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from pyarrow import parquet

from mercer.io.tables import reading
from mercer.io.tables.datasets import Choices, read_file_data
from mercer.io.tables.layout import ReadOptions
from mercer.tables.schema.schema import Schema

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "soil": np.repeat(["clay", "loam", "sand"], 20),
        "depth": RANDOM.uniform(1, 9, 60).round(2),
        "crop": RANDOM.uniform(10, 90, 60).round(1),
    }
)
HEADER, *ROWS = FRAME.to_csv(index=False).splitlines(keepends=True)
BODY = "".join(ROWS)
FIT = "fit", "d.csv", "-t", "crop", "-m", "ridge", "--cv", 2, "-o", "m"


@pytest.fixture
def read(tmp_path):
    def read(content, expected=(), **options):
        """Return the table of some text or a workbook, and the notes."""
        path = tmp_path / ("d.csv" if isinstance(content, str) else "d.xlsx")
        path.write_text(content) if isinstance(content, str) else content.save(path)
        notes = []
        return reading.read_table(path, ReadOptions(**options), expected, note=notes.append), notes

    return read


def assert_same(table, frame=FRAME):
    assert_frame_equal(table.reset_index(drop=True), frame, check_dtype=False, check_exact=True)


def workbook(*rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(list(row))
    for cells in merged:
        book.active.merge_cells(cells)
    return book


AROUND = {
    "many remarks": ("# Note 7 on ploughs, harrows, and rain\n# More\n" * 70 + HEADER, "", 1),
    "prose": ("Trial 4 of the series\n" * 80 + "\n" + HEADER, "", 1),
    "details": ("Farm,Hill Top,\nPlots,60,\n\n" + HEADER, "", 1),
    "a box": ("kind,least,most\nclay,1.5,8\nsand,2,7.5\n\n" + HEADER, "", 1),
    "units": (HEADER + ",m,t/ha\n", "", 2),
    "dashes": (HEADER + "-,-,-\n", "", 2),
    "a survey": (HEADER + 'Which soil?,"How deep,\nin m?",How much?\n{a},{b},{c}\n', "", 2),
    "groups": ("Plot,Measured,\n" + HEADER, "", 1),
    "footnotes": (HEADER, "\nNotes,,\nAll were sown in 2020,,\nSource: the farm, 2021\n", 63),
    "a legend": (HEADER, "\nclay,heavy soil\nsand,light soil\n", 63),
    "a fence": ("```csv\n" + HEADER, "```\n", 1),
}


@pytest.mark.parametrize("expected", [[], ["crop"]])
@pytest.mark.parametrize("case", AROUND)
def test_the_table_is_the_longest_run_and_other_lines_get_one_note(case, expected, read):
    above, below, first_other = AROUND[case]
    table, (note,) = read(above + BODY + below, expected)
    assert_same(table)
    assert re.search(rf"\(line {first_other}\b", note)


@pytest.mark.parametrize("header", ["", "  year  month   rain\n"])
def test_aligned_columns_below_prose(header, read):
    numbers = pd.DataFrame({"year": 1990 + FRAME.index // 12, "month": FRAME.index % 12 + 1})
    numbers["rain"] = FRAME["crop"]
    prose = "Hill Top\nGrid 41E 22N, height 80 m, rain in mm\nEstimates carry a star, as usual.\n"
    text = prose + header + numbers.to_string(index=False, header=False, col_space=6)
    assert_allclose(read(text, header.split()[2:])[0], numbers)


@pytest.mark.parametrize("n_first", [15, 45])
@pytest.mark.parametrize(
    "between",
    ["\nLast year\n" + HEADER, "\n" + HEADER, "\nfield,width,cost\n", "field,width,cost\n"],
)
def test_a_second_table_is_an_error_whose_options_read_each(between, n_first, read):
    text = "".join([HEADER, *ROWS[:n_first], between, *ROWS[n_first:]])
    with pytest.raises(ValueError, match="a second table") as error:
        read(text)
    last, skipped = map(int, re.findall(r"(?:last-line|skip-rows) (\d+)", str(error.value)))
    assert_same(read(text, last_line=last)[0], FRAME[:n_first])
    assert read(text, skip_rows=skipped)[0].to_numpy().tolist() == FRAME[n_first:].values.tolist()


@pytest.mark.parametrize("n_rows", [12, 200])
def test_a_second_table_of_another_width(n_rows, read):
    with pytest.raises(ValueError, match="a second table starts at line 63"):
        read(HEADER + BODY + "\nyear,rain\n" + "".join(f"{k},{k}.5\n" for k in range(n_rows)))


@pytest.mark.parametrize("place", [0, 30, 60])
@pytest.mark.parametrize(
    "row", ["clay,lost,lost", "peat,,", "peat,?,?", "#7 plot,1.5,2", "NA,NA,NA"]
)
def test_a_row_without_numbers_or_with_a_hash_is_data(row, place, read):
    table, notes = read("".join([HEADER, *ROWS[:place], row + "\n", *ROWS[place:]]), ["crop"])
    assert (len(table), notes) == (61, [])


def test_words_just_below_the_last_numbers_are_rows(read):
    table, (note,) = read(HEADER + BODY + "peat,lost,gone\nsilt,wet,dry\n\nSource: the farm\n")
    assert table.loc[62:].to_numpy().tolist() == [["peat", "lost", "gone"], ["silt", "wet", "dry"]]
    assert "(line 65)" in note


def test_words_just_below_the_header_are_named(read):
    table, (note,) = read(HEADER + "peat,lost,gone\n" + BODY)
    assert_same(table)
    assert re.search(r"\(line 2\).*--missing", note)
    table, notes = read(HEADER + "peat,lost,gone\n" + BODY, missing=["lost", "gone"])
    assert (len(table), notes) == (61, [])


def test_a_first_row_of_numbers_and_a_word_is_not_taken_for_names(read):
    body = pd.DataFrame(RANDOM.normal(size=(30, 4))).to_csv(index=False, header=False)
    with pytest.raises(ValueError, match=r"'lost' among numbers.*--no-header"):
        read("0.5,lost,-1.2,0.1\n" + body)
    assert len(read("0.5,lost,-1.2,0.1\n" + body, header=False)[0]) == 31
    assert list(read("850,852.5,857,fat\n" + body)[0]) == ["850", "852.5", "857", "fat"]


def test_lines_of_a_header_are_joined_where_names_repeat(read):
    numbers = RANDOM.normal(size=(20, 6)).round(3)
    top, names = (
        ["PLOT", "May", None, "June", None, "RESULT"],
        ["size", *["rain", "sun"] * 2, "crop"],
    )
    book = workbook(top, names, *numbers, merged=["B1:C1", "D1:E1"])
    for content in (book, pd.DataFrame([top, names, *numbers]).to_csv(index=False, header=False)):
        for target in ("crop", "RESULT", "RESULT crop"):
            table, _ = read(content, [target])
            assert list(table)[1:] == ["May rain", "May sun", "June rain", "June sun", target]
            assert_allclose(table, numbers)


def test_years_below_a_groups_heading_are_names(read):
    table, _ = read(",Yield,\nsoil,2023,2024\n" + BODY)
    assert_same(table, FRAME.set_axis(["soil", "2023", "2024"], axis=1))


def test_a_word_that_is_also_a_name_starts_no_table(read):
    words = "clay,rye\nsand,oats\n" * 9
    assert len(read("soil,crop\n" + words + "peat,crop\n" + words, ["crop"])[0]) == 37


@pytest.mark.parametrize("has_far_cell", [False, True])
def test_a_merged_value_fills_its_range(has_far_cell, read):
    merged = ["A1:C1", "A4:A23", "A24:A43", "A44:A63"]
    book = workbook(["Yields"], [], FRAME.columns, *FRAME.to_numpy(), merged=merged)
    if has_far_cell:
        book.active["ZZ90000"] = "stray"
    table = read(book)[0][list(FRAME)].dropna(how="all")
    assert_same(table)
    assert table.index.tolist() == list(range(4, 64))


def test_an_open_document_sheet(tmp_path):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(
        f"<table:table-row>{''.join(map(cell.format, line.strip().split(',')))}</table:table-row>"
        for line in [HEADER, *ROWS]
    )
    with zipfile.ZipFile(path := tmp_path / "d.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr("content.xml", f'<table:table table:name="a">{rows}</table:table>')
    assert_same(reading.read_table(path, ReadOptions(), ()))


@pytest.mark.parametrize("marks", [('"', '"'), ('"', ""), ('"', 'x"')])
def test_a_stray_quote_is_an_error_with_its_line(marks, read):
    rows = ROWS.copy()
    rows[5] = marks[0] + rows[5]
    rows[40] = rows[40].replace("sand", marks[1] + "sand" * (marks[1] != 'x"'))
    with pytest.raises(ValueError, match=r"line 7 opens a quote|a quote in line 7"):
        read(HEADER + "".join(rows))


def test_a_stray_quote_in_free_text_is_an_error_with_its_line(read):
    rows = [f'"It was\nso, {k}",{k}\n' for k in range(40)]
    rows[9] = '"It was not closed,9\n'
    with pytest.raises(ValueError, match="line 20 opens a quote"):
        read("review,stars\n" + "".join(rows))


@pytest.mark.parametrize("last", [4, 30])
def test_stray_quotes_in_a_table_without_numbers_are_an_error(last, read):
    texts = [f"word {k} of many" for k in range(40)]
    texts[3], texts[last] = '"' + texts[3], texts[last] + '"'
    rows = [f"{text},{'good' if k % 3 else 'bad'}\n" for k, text in enumerate(texts)]
    with pytest.raises(ValueError, match="a quote in line 5"):
        read("review,label\n" + "".join(rows))


@pytest.mark.parametrize("beside", [FRAME["depth"], FRAME["soil"]])
def test_a_letter_with_commas_is_one_cell(beside, read):
    texts = ["Hello, it came\nThanks, Ann", *(f"word {k} of many" for k in range(59))]
    frame = pd.DataFrame({"a": beside, "letter": texts, "b": beside})
    assert_same(read(frame.to_csv(index=False))[0], frame)


def test_a_banner_across_a_sheet_is_a_remark(read):
    rows = FRAME.to_numpy()
    book = workbook(FRAME.columns, *rows[:30], ["South"], *rows[30:], merged=["A32:C32"])
    table, (note,) = read(book)
    assert_same(table)
    assert "(row 32)" in note


def test_free_text_survives_across_chunks_and_rows_know_their_lines(read, monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_CELLS", 1)
    words = np.array(["good,", '"so"', "5\n", "1,2\n", "# no", "a;b", "\n\nend", "é", ', "'])
    texts = ["It " + " ".join(RANDOM.choice(words, 30)) + "." for _ in range(400)]
    frame = pd.DataFrame(
        {"review": [*texts, "long " * 40_000 + "one"], "stars": np.arange(401) % 5}
    )
    table, notes = read(frame.to_csv(index=False), ["stars"])
    assert_same(table, frame)
    assert np.diff(table.index).tolist() == [text.count("\n") + 1 for text in texts]
    assert not notes


def test_what_to_csv_writes_is_read_back_exactly(read):
    columns = {
        "x": RANDOM.normal(size=60),
        "code": "007",
        "id": [str(2**62 + k) for k in range(60)],
    }
    frame = FRAME.assign(**columns, n=np.arange(60) - 9)
    assert_same(read(frame.to_csv(index=False))[0], frame)


@pytest.mark.parametrize(("cell", "as_comma"), [("1.250", 1250), ("20,250", 20.25)])
def test_marks_are_judged_on_the_whole_column(cell, as_comma, read):
    text = "kg;n\n" + "".join(f"{k % 900};{k}\n" for k in range(1500))
    text += "".join(f"{cell[:-1]}{k};1\n" for k in (3, 2, 1, 0))
    with pytest.raises(ValueError, match=r"in column 'kg'.*--decimal"):
        read(text)
    assert read(text, decimal=",")[0]["kg"].iloc[-1] == as_comma
    assert read(text + "7,5;1\n")[0]["kg"].iloc[-2:].tolist() == [as_comma, 7.5]


def predictions(mercer_command, text):
    Path("new.csv").write_text(text)
    output = mercer_command("predict", "m", "new.csv").out
    return pd.read_csv(io.StringIO(output))["prediction"].to_numpy()


def test_predictions_stay_in_step_with_rows(mercer_command):
    Path("d.csv").write_text(HEADER + "-,-,t\n" + BODY)
    mercer_command(*FIT)
    header, *rows = FRAME[["soil", "depth"]].to_csv(index=False).splitlines(keepends=True)
    plain = predictions(mercer_command, header + "".join(rows))
    assert_allclose(predictions(mercer_command, header + "-,-\n" + "".join(rows)), plain)
    total = f"Total,{FRAME['depth'][:30].sum():.2f}\n"
    text = "".join([header, *rows[:30], total, ",\n", "\n", *rows[30:], ",\n"])
    found = predictions(mercer_command, text)
    assert_allclose(np.delete(found, [30, 31]), plain)
    assert np.isnan(found[30:32]).tolist() == [True, False]


def test_a_model_finds_its_joined_names_again(mercer_command):
    Path("d.csv").write_text("Plot,Mean,Dry\n" + HEADER + BODY)
    mercer_command("fit", "d.csv", "-t", "Dry crop", *FIT[4:])
    assert json.loads(mercer_command("evaluate", "m", "d.csv", "--json").out)["rows"] == 60


def test_targets_that_are_partly_measured_get_a_true_note(tmp_path):
    FRAME.assign(crop=FRAME["crop"][20:]).to_csv(path := tmp_path / "d.csv", index=False)
    (note,) = read_file_data(path, ReadOptions(), Choices(("depth", "crop"))).notes
    assert note.startswith("20 row(s) lack one or more targets")


def test_a_declared_class_may_be_named_na(tmp_path):
    labels = ["NA", "EU", "AS"] * 20
    FRAME.assign(market=labels).to_csv(path := tmp_path / "d.csv", index=False)
    choices = Choices(("market",), categorical=("market",))
    assert read_file_data(path, ReadOptions(), choices).y.tolist() == labels


@pytest.mark.parametrize("start", [pd.Timedelta(hours=1), pd.Timestamp("2024-03-01")])
def test_predictions_are_written_in_the_targets_kind(start, mercer_command):
    truth = start + pd.to_timedelta((FRAME["depth"] * 600).round(), "s")
    FRAME.assign(crop=truth.astype(str).str.removeprefix("0 days ")).to_csv("d.csv", index=False)
    mercer_command(*FIT)
    written = pd.Series(predictions(mercer_command, Path("d.csv").read_text()))
    assert (written.map(type(start)) - truth).abs().max() < pd.Timedelta(seconds=30)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("Stata", lambda path: FRAME.to_stata(path)),
        ("Stata", lambda path: FRAME.to_stata(path, version=118)),
        ("Feather", lambda path: FRAME.to_feather(path)),
        ("JSON", lambda path: FRAME.to_json(path, orient="records")),
    ],
)
def test_other_formats_are_named(name, write, mercer_command):
    write("d.csv")
    message = mercer_command(*FIT, code=1).err
    assert name in message
    assert "encoding" not in message


def test_parquet_keeps_far_dates_long_ids_and_lists_and_its_index_is_no_feature(mercer_command):
    ids = pd.array([None, *range(2**62, 2**62 + 59)], "Int64")
    days = [datetime.datetime(2020, 1, 1 + k % 28) for k in range(59)]
    frame = FRAME.assign(id=ids, v=list(RANDOM.normal(size=(60, 3)))).set_axis(FRAME["crop"].values)
    table = pa.Table.from_pandas(frame).append_column(
        "until", pa.array([*days, datetime.datetime(9999, 12, 31)])
    )
    parquet.write_table(
        table, "d.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    data = read_file_data("d.parquet", ReadOptions(), Choices(("crop",)))
    assert data.left_out == {"id": "an identifier", "__index_level_0__": "an index"}
    assert_allclose(np.stack(data.X["v"]), np.stack(frame["v"]))
    until = data.X[["until"]]
    assert np.isnan(Schema.fit(until).encode(until)[:, 0]).nonzero()[0].tolist() == [59]
    mercer_command("fit", "d.parquet", *FIT[2:])
    lines = mercer_command("predict", "m", "d.parquet", "--copy", "id").out.splitlines()
    assert [line.split(",")[0] for line in lines[1:]] == ["", *map(str, ids[1:])]


def test_a_delta_table_is_refused_by_name(tmp_path):
    (tmp_path / "_delta_log").mkdir()
    FRAME.to_parquet(tmp_path / "part-0.parquet")
    with pytest.raises(ValueError, match="Delta Lake"):
        reading.read_table(tmp_path, ReadOptions(), ())
