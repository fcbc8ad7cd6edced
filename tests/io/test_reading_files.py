"""The reader's principles, for a file: which lines are data, and which columns are used."""

import datetime
import io
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from mercer.io.tables.datasets import Choices, read_file_data
from mercer.io.tables.layout import ReadOptions
from mercer.io.tables.reading import read_table
from mercer.io.tables.workbook import sheet_as_text
from mercer.tables.schema.schema import Schema

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "team": np.repeat(["ash", "elm", "oak"], 10),
        "x": RANDOM.uniform(1, 9, 30).round(2),
        "y": RANDOM.uniform(1, 9, 30).round(2),
    }
)
CSV = FRAME.to_csv(index=False)
LINES = CSV.splitlines(keepends=True)
FIT = "fit", "d.csv", "-t", "y", "-m", "ridge", "--cv", 2, "-o", "m"


@pytest.fixture
def read(tmp_path):
    def read(content, target="y", **choices):
        text = content if isinstance(content, str) else content.to_csv(index=False)
        (tmp_path / "d.csv").write_text(text)
        return read_file_data(tmp_path / "d.csv", ReadOptions(), Choices((target,), **choices))

    return read


def test_a_cell_that_is_also_a_columns_name_makes_no_header(mercer_command):
    FRAME.replace("ash", "y").replace("elm", "x").to_csv("d.csv")
    summary = json.loads(mercer_command(*FIT, "--json").out)
    assert (summary["rows"]["used"], summary["columns"]["x"]) == (30, "number")
    assert mercer_command("predict", "m", "d.csv").out.count("\n") == 31


@pytest.mark.parametrize(
    "text",
    [
        "Who,Measured,\n" + CSV,
        LINES[0] + ",kg,\n" + "".join(LINES[1:]),
        "".join([*LINES[:9], LINES[0], "# paused\n", *LINES[9:], "Source: our lab\n"]),
        "".join([LINES[0], "---+---\n", *LINES[1:], "(30 rows)\n"]).replace(",", " | "),
        "@relation r\n@attribute team {ash,elm,oak}\n@attribute 'x' real\n@attribute y real\n"
        "@data\n" + "".join(LINES[1:]).replace("ash", "'ash'"),
    ],
)
def test_lines_that_are_not_data(text, read):
    data = read(text)
    clean = FRAME[["team", "x"]]
    assert_allclose(Schema.fit(data.X).encode(data.X), Schema.fit(clean).encode(clean))
    assert_allclose(data.y, FRAME["y"])


def test_a_header_is_unlike_the_rows_below(read):
    words = "sun,hot,no\nrain,mild,yes\nsun,mild,no\nrain,hot,yes\n"
    assert read(words, "last").n_used == read("sky,heat,play\n" + words, "last").n_used == 4
    with pytest.raises(ValueError, match="--header or --no-header"):
        read("fog,cold,no\n" + words, "last")
    assert_allclose(read(FRAME.set_axis(["team", 2021, 2022], axis=1), "2022").y, FRAME["y"])


def test_a_column_is_an_identifier_only_if_its_name_and_its_values_say_so(read):
    counter, scattered = np.arange(1, 31), RANDOM.permutation(9000)[:30]
    columns = {"week": counter, "Mach number": scattered, "heat index": scattered}
    data = read(FRAME.assign(**columns, order_id=scattered, **{"Row No": counter}))
    assert set(data.left_out) == {"order_id", "Row No"}


def test_classes_that_differ_in_case_stay_apart(read):
    labels = ["G", "g", "H", "h", "h"] * 6
    assert read(FRAME.assign(y=labels)).y.tolist() == labels
    declared = read(FRAME.assign(team=["Yes", "yes", "NA"] * 10), categorical=("team",))
    assert Schema.fit(declared.X).columns[0].categories == ("NA", "Yes", "yes")


def test_leading_zeros_count_wherever_they_first_appear(read):
    codes = ["90210", "60614"] * 600 + ["02139"] * 2
    data = read(pd.DataFrame({"zip": codes, "y": np.arange(1202) % 50}))
    assert Schema.fit(data.X).columns[0].categories == ("2139", "60614", "90210")


def with_subtotals(label):
    parts = [
        rows.to_csv(index=False, header=False)
        + f"{label.format(team)},{rows['x'].sum():.2f},{rows['y'].sum():.2f}\n"
        for team, rows in FRAME.groupby("team")
    ]
    return LINES[0] + "".join(parts) + f"Total,{FRAME['x'].sum():.2f},{FRAME['y'].sum():.2f}\n"


@pytest.mark.parametrize("label", ["Subtotal", "{} Total", "Summe {}", ""])
def test_subtotals_are_left_out_by_their_lines(label, read):
    data = read(with_subtotals(label))
    assert_allclose(data.y, FRAME["y"])
    assert "line 12, 23, 34, 35" in data.notes[0]
    assert read(with_subtotals(label), clean=False).n_used == 34


def test_a_firm_named_total_is_data(read):
    assert read(FRAME.replace("elm", "Total")).n_used == 30


def test_totals_are_neither_scored_nor_predicted(mercer_command):
    Path("d.csv").write_text(with_subtotals("{} total"))
    mercer_command(*FIT)
    assert json.loads(mercer_command("evaluate", "m", "d.csv", "--json").out)["rows"] == 30
    output = pd.read_csv(io.StringIO(mercer_command("predict", "m", "d.csv", "--copy", 1).out))
    assert output.index[output["prediction"].isna()].tolist() == [10, 21, 32, 33]


def test_a_target_that_takes_a_codes_value_loses_no_row(read):
    coded = FRAME["x"].mask(FRAME.index % 7 == 0, -200)
    data = read(FRAME.assign(x=coded, y=np.arange(30) % 6 * 100 - 400))
    assert data.n_used == 30
    assert np.isnan(Schema.fit(data.X).encode(data.X)).sum() == 5


def test_thousands_beside_smaller_numbers(read, mercer_command):
    sizes = np.arange(30) * 131 + 500
    data = read(FRAME.assign(x=[f"{size:,}" for size in sizes]))
    assert data.X["x"].tolist() == sizes.tolist()
    FRAME.assign(x=[f"{size:,}".replace(",", ".") for size in sizes], y=sizes // 9).to_csv(
        "d.csv", sep="\t", index=False
    )
    assert "--decimal ," in mercer_command(*FIT, code=1).err
    mercer_command(*FIT, "--decimal", ",")
    assert json.loads(mercer_command("evaluate", "m", "d.csv", "--json").out)["r2"] > 0.999


def test_one_error_lists_the_ambiguities_of_target_and_features(mercer_command):
    frame = FRAME.astype(str).assign(on="03/04/2021")
    frame.loc[3, ["x", "on"]] = "broken", "04/04/2021"
    frame["y"] = [f"{k} {'lb' if k == 5 else 'kg'}" for k in range(len(frame))]
    frame.to_csv("d.csv", index=False)
    message, options = mercer_command(*FIT, code=1).err, ["--missing='5 lb'"]
    assert all(option in message for option in [*options, "--day-first"])
    assert "29 used" in mercer_command(*FIT, "--missing=5 lb", "--day-first").out


def test_new_files_are_checked(mercer_command):
    Path("d.csv").write_text(CSV)
    mercer_command(*FIT)
    Path("short.csv").write_text("".join(LINES[:4]) + "oak,3.5\noak,,\n")
    assert "line 5 has fewer" in mercer_command("predict", "m", "short.csv", code=1).err
    assert "(line 5)" in mercer_command("predict", "m", "short.csv", "--pad-rows").err
    FRAME.assign(team="yew").to_csv("new.csv")
    assert "in 30 of 30 rows" in mercer_command("predict", "m", "new.csv").err
    assert mercer_command("predict", "m", "new.csv", "--ignore", "team").out.count("\n") == 31


@pytest.mark.parametrize("name", ["d.xlsx", "d.parquet"])
def test_durations_of_workbooks_and_parquet(name, tmp_path):
    spans, book = [datetime.timedelta(hours=3 * k + 1) for k in range(30)], openpyxl.Workbook()
    for row in [("took", "y"), *zip(spans, FRAME["y"], strict=True)]:
        book.active.append(row)
    book.save(tmp_path / "d.xlsx")
    pd.DataFrame({"took": spans, "y": FRAME["y"]}).to_parquet(tmp_path / "d.parquet")
    X = read_file_data(tmp_path / name, ReadOptions(), Choices(("y",))).X
    assert_allclose(Schema.fit(X).encode(X)[:, 0], [span.total_seconds() for span in spans])


def test_a_far_off_cell_costs_nothing_and_a_sheet_of_notes_is_passed_over(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "d.xlsx", engine="openpyxl") as writer:
        pd.DataFrame({"About": ["made up"]}).to_excel(writer, sheet_name="notes")
        FRAME.to_excel(writer, sheet_name="data", index=False)
        writer.sheets["data"]["CC900000"] = "stray"
    assert len(sheet_as_text(path, None, ["y"])[0]) < 1000
    data = read_file_data(path, ReadOptions(), Choices(("y",)))
    assert_allclose(data.y, FRAME["y"])
    assert "row 900000" in data.notes[0]


def test_small_numbers_that_add_up_beside_a_missing_value_are_data(read):
    frame = FRAME.assign(x=np.arange(30) % 3 + 1, y=np.arange(30) % 5 + 1)
    assert read(frame.assign(team=frame["team"].mask(frame.index == 2))).n_used == 30


@pytest.mark.parametrize("wants_classes", [None, True])
def test_an_empty_target_is_named(wants_classes, tmp_path):
    (tmp_path / "d.csv").write_text("x,y\n" + "".join(f"{k}.5,\n" for k in range(20)))
    with pytest.raises(ValueError, match="'y' is missing in every row"):
        read_file_data(
            tmp_path / "d.csv", ReadOptions(), Choices(("y",), wants_classes=wants_classes)
        )


@pytest.mark.parametrize("header", ["team,x,y\n", "team,x ,y\n", "team , x , y \n"])
def test_joined_files_repeat_their_header_with_its_spaces(read, header):
    joined = read("".join([header, *LINES[1:16], header, *LINES[16:]]))
    assert_allclose(joined.y, FRAME.y)


@pytest.mark.parametrize("mark", ".,")
def test_what_may_be_thousands_gets_a_note_beside_true_decimals(mark, tmp_path):
    rents = ["950", "1.234", "870", "2.100", "1.050", "640"]
    lines = [f"{rent};{k}.5;{k}.25{k}\n".replace(".", mark) for k, rent in enumerate(rents)]
    (path := tmp_path / "t.csv").write_text("rent;rooms;rate\n" + "".join(lines))
    notes = []
    read_table(path, ReadOptions(decimal=mark), [], note=notes.append)
    assert not notes
    assert read_table(path, ReadOptions(), [], note=notes.append)["rent"].iloc[1] == 1.234
    (note,) = notes
    assert note.startswith(f"Column 'rent' has 1{mark}234 beside whole numbers")
