import bz2
import gzip
import lzma
import subprocess
import sys
import warnings
from datetime import date

import numpy as np
import polars as pl
import pytest

from gdcore import read_table, scan_table
from gdcore.readers.text import decode

CLEAN = "city,area,rooms,price\nOslo,54.5,2,210\nNew York,-71.25,3,1305\nLima,1200.5,4,99\n"
ROWS = [("Oslo", 54.5, 2.0), ("New York", -71.25, 3.0), ("Lima", 1200.5, 4.0)]
PRICES = [210, 1305, 99]
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")

SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "runs of spaces": CLEAN.replace("New York", '"New York"').replace(",", "   "),
    "decimal commas": EUROPEAN,
    "points between thousands": EUROPEAN.replace("1200", "1.200").replace("1305", "1.305"),
    "spaces between thousands": EUROPEAN.replace("1200", "1\u00a0200"),
    "quoted thousands": CLEAN.replace("1200.5", '"1,200.5"').replace("1305", '"1,305"'),
    "quoted decimal commas": '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "padded cells": CLEAN.replace(",", " , "),
    "space before a quote": CLEAN.replace("Oslo", ' "Oslo" ').replace(",2,", ', "2",'),
    "no-break space in text": CLEAN.replace("New York", "New\u00a0York"),
    "CR LF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "title": "Flats, sold in May\n\n" + CLEAN,
    "padded title": "Flats,,,\nRows:,3,,\n,,,\n" + CLEAN,
    "group names": "Where,,Size,\n" + CLEAN,
    "comments": '# a "quote\n' + CLEAN.replace("Lima", '# 5" more\nLima'),
    "commented header": "# " + CLEAN,
    "separator hint": "sep=;\n" + EUROPEAN,
    "code fence": "```csv\n" + CLEAN + "```\n",
    "ruled header": f"{HEADER}\n----,----,-----,-----\n{BODY}",
    "Markdown": f"{HEADER}\n:--,--:,--:,--:\n{BODY}".replace(",", " | "),
    "unseen padding": CLEAN.replace("Oslo", "Oslo\0").replace("54.5", "54.5\u200b"),
    "empty rows": CLEAN.replace("Lima", "\n  \n,,,\nLima") + ",,,\n\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "separators after rows only": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "separator after one row": CLEAN.replace("1305", "1305,"),
    "footer": CLEAN + "\nSource: a survey\n",
    "footer of several lines": CLEAN + "\n\nPrices are in thousands, and rounded.\n\n* provisional\nEND",
    "padded footer": CLEAN + ",,,\nAll figures are provisional,,,\n",
    "footer with a year": CLEAN + "Source: a survey, 2020\n",
    "footer as wide as a row": CLEAN + "\nCounted by Ann, Bob, Cy, and Di\n",
    "footer with a date": CLEAN + "\nDownloaded on 1 May, 2020\n",
    "footer longer than the table": EUROPEAN + "\n" + "A note\n" * 9,
    "count of rows": CLEAN + "(3 rows)\n",
    "bzip2": bz2.compress(EUROPEAN.encode(), 1),
    "xz": lzma.compress(CLEAN.encode("utf-16")),
    "UTF-8 mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(EUROPEAN.encode("utf-16")),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(write, form):
    X, y = read_table(write(SAVED_AS[form]))
    assert X.schema == {"city": pl.String, "area": pl.Float64, "rooms": pl.Float64}
    assert X.rows() == ROWS
    assert (y.name, y.dtype, y.to_list()) == ("price", pl.Int64, PRICES)


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        ("utf-8", "\u2212é"),
        ("utf-8", "€"),
        ("utf-8", "서울"),
        ("cp949", "서울"),
        ("cp1252", "Zürich"),
        ("cp1252", "Temp(°C)"),
        ("cp1251", "Нижний Новгород"),
        ("cp949", "똠방각하 서울"),
        ("cp932", "さいたま①"),
        ("utf-16", "東京"),
    ],
)
def test_words_survive_their_encoding(write, encoding, word):
    X, _ = read_table(write(f"{word},y\n{word}x,1\n".encode(encoding)))
    assert X.to_dict(as_series=False) == {word: [word + "x"]}


def test_a_given_encoding_is_used(write):
    assert read_table(write("город,y\n1,2\n".encode("cp1251")), encoding="cp1251")[0].columns == ["город"]


def test_composed_and_decomposed_accents_are_one_level(write):
    assert read_table(write("a,y\ncafe\u0301,1\ncaf\u00e9,2\n"))[0]["a"].to_list() == ["café", "café"]


def test_late_fractions_make_the_whole_column_floats(write):
    X, _ = read_table(write("1\n" * 200_000 + "2.5\n3e2\n"), target=None)
    assert X["column_1"].sum() == 200_302.5


def test_a_late_decimal_comma_is_found(write, small_blocks):
    _, y = read_table(write("x;y\n" + "1;2\n" * 3000 + "1;2,5\n"))
    assert y.sum() == 6002.5


def test_the_first_row_after_a_byte_order_mark_is_data(write):
    X, y = read_table(write("1,2\n3,4\n".encode("utf-8-sig")))
    assert (X.to_dict(as_series=False), y.name, y.to_list()) == ({"column_1": [1, 3]}, "column_2", [2, 4])


@pytest.mark.parametrize(
    ("content", "names", "n_rows"),
    [
        ("country,2019,2020\nPeru,1.5,2.5\nChad,3.5,4.5\n", ["country", "2019", "2020"], 2),
        ("0,1,label\n0.5,1.5,0\n2.5,3.5,1\n", ["0", "1", "label"], 2),
        (",a\n0,x\n1,y\n", ["a"], 2),
        (",0,1\n0,5,7\n1,9,2\n", ["0", "1"], 2),
        ("region,2010,2015,2023\nN,10,20,30\nS,5,6,7\n", ["region", "2010", "2015", "2023"], 2),
        ("region,2023,2020\nN,2000,20\nS,5,6\n", ["region", "2023", "2020"], 2),
        ("place,1/22/20,1/23/20\nN,10,20\nS,5,6\n", ["place", "1/22/20", "1/23/20"], 2),
        ("Ann,1950,2010\nBob,1940,1999\n", ["column_1", "column_2", "column_3"], 2),
        ("0,1\n1,3\n2,5\n", ["column_1", "column_2"], 3),
        ("1 12:30\n2 13:45\n", ["column_1", "column_2"], 2),
        ('18.0  8  307.0\t"a car"\n15.0  6  ?\t"b car"\n', [f"column_{n}" for n in (1, 2, 3, 4)], 2),
        ("a,a,*,^a$\n1,2,3,4\n", ["a", "a_2", "*", "^a$"], 1),
        ("colour,size\nred,big\nred,small\n", ["colour", "size"], 2),
        ("red,big\nred,small\nblue,big\n", ["column_1", "column_2"], 3),
        ("Ann,2024-01-31\nBob,2024-02-01\n", ["column_1", "column_2"], 2),
        ("Ann,?\nBob,2\nCy,3\n", ["column_1", "column_2"], 3),
        ("#N/A,1\n2,3\n4,5\n", ["column_1", "column_2"], 3),
        ("#ff0000,1\n#00ff00,3\n", ["column_1", "column_2"], 2),
        ("Report,,\n1,2,3\n4,5,6\n", ["column_1", "column_2", "column_3"], 2),
        ("1,,3\n4,,6\n", ["column_1", "column_3"], 2),
        ("1,5;2,5\n3,5;4,5\n", ["column_1", "column_2"], 2),
        ("1,5 2,5\n3,5 4,5\n", ["column_1", "column_2"], 2),
        ("x^2,1\nx^3,2\n", ["column_1", "column_2"], 2),
        ("city\nNew York\nSan Jose\n", ["city"], 2),
    ],
)
def test_the_header_is_told_from_data(write, content, names, n_rows):
    X, _ = read_table(write(content), target=None)
    assert (X.columns, X.height) == (names, n_rows)


def test_marks_are_missing_among_numbers_but_some_are_levels_in_text(write):
    X, _ = read_table(write("a,b\n1.5,x\n?,?\nNA,NA\n-,-\nNone,None\n***,\nnan,y\n#DIV/0!,y\n"), None)
    assert X["a"].to_list() == [1.5] + [None] * 7
    assert X["b"].to_list() == ["x", None, None, "-", "None", None, "y", "y"]


def test_given_marks_replace_the_usual_ones_and_match_by_value(write):
    X, _ = read_table(write("a,b\n-999.0,NA\n2,EU\n-999,\n"), None, null_values=-999)
    assert X.rows() == [(None, "NA"), (2.0, "EU"), (None, None)]


def test_columns_get_their_types(write):
    path = write("n,flag,day,label\n1,TRUE,2024-01-31,7\n2,false,31.01.2024,\n3,,1/2/24,9\n")
    X, y = read_table(path, dtype=np.float32)
    assert X.schema == {"n": pl.Float32, "flag": pl.Boolean, "day": pl.String}
    assert X["flag"].to_list() == [True, False, None]
    assert (y.dtype, y.to_list()) == (pl.Int64, [7, None, 9])


def test_quoted_cells_keep_separators_quotes_and_line_ends_across_blocks(write, small_blocks):
    X, y = read_table(write("note,y\n" + '"a, ""b""\nc\nd",\n' * 2000))
    assert X["note"].to_list() == ['a, "b"\nc\nd'] * 2000
    assert y.null_count() == 2000


def test_a_quote_inside_a_cell_is_text(write):
    X, _ = read_table(write('size,y\n5" nail,1\nbolt,2\n6" nail,3\n7" nail,4\n'))
    assert X["size"].to_list() == ['5" nail', "bolt", '6" nail', '7" nail']


def test_a_quote_after_a_backslash_is_not_lost(write):
    assert '"q' in read_table(write('a,y\n"x \\"q\\" y",1\nz,2\n'))[0][0, 0]


@pytest.mark.parametrize("encoding", ["utf-8", "cp949", "utf-16"])
def test_the_sample_for_the_encoding_splits_no_character(write, monkeypatch, encoding):
    path = write(("도시,y\n" + "대전광역시,1\n" * 50).encode(encoding))
    for size in range(100, 120, 2):
        monkeypatch.setattr(decode, "ENCODING_BYTES", size)
        assert read_table(path)[0]["도시"].to_list() == ["대전광역시"] * 50


def test_targets_and_drops_go_by_name_or_position(write):
    path = write(CLEAN)
    X, y = read_table(path, ["PRICE", 1], drop="city")
    assert (X.columns, y.columns) == (["rooms"], ["price", "area"])
    assert read_table(path, ["price"])[1].shape == (3, 1)
    X, y = read_table(path, None, drop=[0, -1])
    assert (X.columns, y) == (["area", "rooms"], None)


def test_drop_missing_looks_at_features_and_targets_only(write):
    X, y = read_table(write("id,x,y\n,1,2\na,-,3\nb,4,\nc,5,6\n"), drop="id", drop_missing=True)
    assert (X["x"].to_list(), y.to_list()) == ([1, 5], [2, 6])


def test_files_are_matched_by_name_whatever_their_format(write, tmp_path):
    write("a,b_c,y\n1,2,0\n", "1.csv")
    write("Y;B c;note;a\n1;4,5;hello;3\n", "2.csv")
    pl.DataFrame({"b_c": [6], "y": [2], "a": [5]}).write_parquet(tmp_path / "3.parquet")
    X, y = read_table([tmp_path / "*.csv", tmp_path / "3.parquet"], drop="note")
    assert (X.rows(), y.to_list()) == ([(1, 2), (3, 4.5), (5, 6)], [0, 1, 2])


def test_a_name_with_brackets_is_not_a_glob(write):
    assert read_table(write(CLEAN, "flats [1].csv"))[0].rows() == ROWS


def test_parquet_keeps_its_declared_types(tmp_path):
    columns = {"zip": ["007", None], "day": [date(2024, 1, 31)] * 2, "ok": [True, None], "x": [1.5, np.nan]}
    pl.DataFrame({**columns, "y": pl.Series([1, 2], dtype=pl.Int8)}).write_parquet(tmp_path / "t")
    X, y = read_table(tmp_path / "t")
    assert X.rows() == [("007", "2024-01-31", True, 1.5), (None, "2024-01-31", None, None)]
    assert y.dtype.is_integer()


def test_polars_is_not_imported_until_it_is_needed():
    code = "import sys, gdcore.readers; sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("read", [read_table, lambda *given, **options: scan_table(*given, **options).n_rows])
def test_dropping_most_of_the_rows_names_the_emptiest_column(read, write):
    path = write("a,b,y\n1,2,3\n,,3\n1,,3\n4,,5\n")
    with pytest.warns(UserWarning, match=r"only 1 row .*'b' is missing in 3 of the 4 rows.*drop='b'"):
        read(path, drop_missing=True)
    with warnings.catch_warnings(action="error"):
        read(path, drop_missing=True, drop="b")


def test_libsvm_text_gets_the_narrow_indices_that_liblinear_needs(write):
    X, _ = read_table(write("1 1:0.5 3:1\n-1 2:2\n"))
    assert X.indices.dtype == X.indptr.dtype == np.int32
