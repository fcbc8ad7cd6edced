"""Tables as people save them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from mercer.io.tables import reading as tables
from mercer.io.tables.datasets import Choices, read_file_data
from mercer.io.tables.layout import ReadOptions
from mercer.tables.schema.schema import Schema
from tests.conftest import houses

FRAME = houses(60)
CSV = FRAME.to_csv(index=False)
LINES = CSV.splitlines(keepends=True)


def text(content, name="d.csv", encoding="utf-8"):
    def write(folder):
        (folder / name).write_bytes(content.encode(encoding))
        return folder / name

    return write


def saved(name, method, frame=FRAME, **options):
    def write(folder):
        getattr(frame, method)(folder / name, **{"index": False} | options)
        return folder / name

    return write


def with_area(style):
    return FRAME.assign(area=FRAME["area"].map(style))


SPELLINGS = {
    "tabs": saved("d.tsv", "to_csv", sep="\t"),
    "spaces": saved("d.dat", "to_csv", sep=" ", na_rep="NA"),
    "decimal commas": saved("d.csv", "to_csv", sep=";", decimal=",", date_format="%d.%m.%Y"),
    "quoted commas": saved("d.csv", "to_csv", decimal=","),
    "thousands": saved("d.csv", "to_csv", with_area("{:,.1f}".format)),
    "points for thousands": saved(
        "d.csv",
        "to_csv",
        with_area(lambda v: f"{v:,.1f}".translate({44: 46, 46: 44})),
        sep=";",
        decimal=",",
    ),
    "units": saved("d.csv", "to_csv", with_area("{} m2".format)),
    "currency": saved("d.csv", "to_csv", with_area("${:,.2f}".format)),
    "n/a": saved("d.csv", "to_csv", na_rep="n/a", date_format="%m/%d/%y"),
    "index": saved("d.csv", "to_csv", index=True),
    "row names": saved("d.csv", "to_csv", index=True, index_label=False),
    "reais": saved(
        "d.csv", "to_csv", with_area(lambda v: f"R$ {v}".replace(".", ",")), decimal=","
    ),
    "midnights": saved("d.csv", "to_csv", date_format="%m/%d/%Y %I:%M %p"),
    "compact dates": saved("d.csv", "to_csv", date_format="%Y%m%d"),
    "bare sums": text(CSV + f",,,,,,{FRAME['price'].sum()}\n,,,Source: us,,,\n"),
    "upper case": text(CSV.upper().replace(",", " , ")),
    "title": text("Sales, by price\nExported 2024\n\n" + CSV),
    "padded title": text("Price,,,,,,\n,,,,,,\n" + CSV + ",,,,,,\n"),
    "empty rows and columns": text("".join(f",{line[:-1]},,\n\n" for line in LINES)),
    "total": text(CSV + f"Total,{FRAME['area'].sum():.1f},,,,,{FRAME['price'].sum():.2f}\n"),
    "Windows": text("\ufeff" + CSV.replace("\n", "\r\n")[:-2]),
    **{kind: saved(f"d.csv.{kind}", "to_csv") for kind in ("gz", "bz2", "xz", "zip")},
    "workbook": saved("d.xlsx", "to_excel", startrow=2, startcol=1),
    "parquet": saved("d.parquet", "to_parquet"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_table_reads_the_same_however_it_is_saved(spelling, tmp_path):
    data = read_file_data(SPELLINGS[spelling](tmp_path), ReadOptions(), Choices(("price",)))
    clean = FRAME.drop(columns=["id", "price"])
    assert_allclose(Schema.fit(data.X).encode(data.X), Schema.fit(clean).encode(clean))
    assert_allclose(data.y, FRAME["price"])


def test_lines_are_counted_across_chunks_titles_and_empty_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_CELLS", 1)
    path = text("Title\n\na,b\n" + "1,2\n\n" * 4000)(tmp_path)
    with pytest.warns(UserWarning, match=r"passed over \(line 1, 5, 7"):
        assert tables.read_table(path, ReadOptions(), ()).index.tolist() == list(range(4, 8004, 2))


def test_labels_that_differ_in_case_are_one_and_none_is_a_label(tmp_path):
    path = text("x,y\n1.5,None\n2, mild\n3,Mild \n4,Mild\n5,n/a\n6,None\n")(tmp_path)
    data = read_file_data(path, ReadOptions(), Choices(("Y",)))
    assert data.y.tolist() == ["None", "Mild", "Mild", "Mild", "None"]
    assert "1 row(s) have no target and are left out (line 6)" in data.notes[0]


def rows_of(cell):
    return "x,z,y\n" + "".join(f"{cell(k)},{k % 3},{k % 7}\n" for k in range(30))


@pytest.mark.parametrize(
    ("write", "cause", "advice"),
    [
        (text(rows_of(lambda k: f'"1,{k:03}"')), "line 2 has '1,000'", ["--decimal", ","]),
        (
            text(rows_of(lambda k: f"1.{k:03}").replace(",", ";")),
            "thousands mark",
            ["--decimal", "."],
        ),
        (text(rows_of(lambda k: f"0{k % 9 + 1}/03/2024")), "day or the month", ["--day-first"]),
        (
            text(rows_of(lambda k: "éa"[k % 2]), encoding="cp1252"),
            "not UTF-8",
            ["--encoding", "cp1252"],
        ),
        (text(rows_of(lambda k: k * k), encoding="utf-16"), "not UTF-8", ["--encoding"]),
        (
            text(rows_of(lambda k: k * k if k != 4 else "1,5")),
            "line 6 has more than the 3 cells",
            [],
        ),
        (
            text(rows_of(lambda k: k * k if k != 4 else "1,5,6,7")),
            "line 6 has more than the 3 cells",
            [],
        ),
        (
            text(rows_of(lambda k: k * k if k != 4 else "").replace(",", " ")),
            "line 6 has fewer",
            [],
        ),
        (text(rows_of(lambda k: k * k).replace("z", "x")), "two columns are named 'x'", []),
        (text("x,y\n"), "no rows", []),
        (text(""), "no rows", []),
        (text("x,y\n1,2\n", "d.xlsx"), "not a workbook", []),
        (text("x,y\n1,2\n", "d.csv.gz"), "cannot be unpacked", []),
    ],
)
def test_ambiguity_is_refused_with_advice_that_works(write, cause, advice, mercer_command):
    command = "fit", write(Path()), "-t", "y", "-m", "ridge"
    message = mercer_command(*command, code=1).err
    assert cause in message
    if advice:
        assert " ".join(advice) in message
        assert (
            "30 used"
            in mercer_command(*command, *advice, *["utf-16"] * (advice == ["--encoding"])).out
        )


def test_a_cell_more_than_the_header_is_a_decimal_comma_or_an_error(tmp_path):
    frame = tables.read_table(text("a\n10,5\n20,5\n")(tmp_path), ReadOptions(), ["a"])
    assert frame["a"].tolist() == [10.5, 20.5]
    with pytest.raises(ValueError, match="line 2 has more"):
        tables.read_table(text("a,b\n10,5,0\n20,5,0\n")(tmp_path), ReadOptions(), ["a", "b"])


def test_codes_keep_their_spelling_as_labels(tmp_path):
    for labels in (["01", "02", "003"], ["1.1", "1.10", "1.2"]):
        path = text("x,y\n" + "".join(f"{k * k},{labels[k % 3]}\n" for k in range(9)))(tmp_path)
        data = read_file_data(path, ReadOptions(), Choices(("y",), wants_classes=True))
        assert data.y.tolist() == labels * 3


def test_a_table_too_large_for_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("mercer.runtime.memory.MIN_BUDGET", 100)
    monkeypatch.setattr("mercer.runtime.memory._free_memory_at", lambda moment: 1000)
    with pytest.raises(MemoryError, match=r"Reading .*d\.csv needs"):
        tables.read_table(text(CSV)(tmp_path), ReadOptions(), ())


def test_a_folder_of_parquet_files_is_read_in_order_with_its_folders_columns(tmp_path):
    for part in (2, 10):
        (tmp_path / f"year={part}").mkdir()
        pd.DataFrame({"x": [part] * 2}).to_parquet(tmp_path / f"year={part}" / "p.parquet")
    frame = tables.read_table(tmp_path, ReadOptions(), ())
    assert np.array(frame, int).tolist() == [[2, 2], [2, 2], [10, 10], [10, 10]]


def test_a_category_named_like_a_total_is_data(tmp_path):
    ratings = ["Good", "Poor"] * 13 + ["Average", "Good", "Poor"]
    path = text("r,y\n" + "".join(f"{word},{k * k}\n" for k, word in enumerate(ratings)))(tmp_path)
    assert read_file_data(path, ReadOptions(), Choices(("y",))).n_used == 29


def test_a_parquet_writers_drafts_are_not_read(tmp_path):
    (tmp_path / "_temporary").mkdir()
    for name in ("a.parquet", "_temporary/a.parquet", ".a.parquet"):
        FRAME.to_parquet(tmp_path / name)
    assert len(tables.read_table(tmp_path, ReadOptions(), ())) == len(FRAME)
