import gzip
import io
import lzma
from datetime import datetime

import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from widemargin.runtime.errors import FileFormatError
from widemargin.tables.csv_output import write_csv
from widemargin.tables.files import iter_table, read_table
from widemargin.tables.sources import TableOptions

CLEAN = ",dose,city,seen,label\n1,0.5,Orléans,2024-01-31,007\n2,NA,Bern,2024-02-01,1.0\n3,1234.25,,2024-02-02,None\n"
EXPECTED = pl.DataFrame(
    {
        "column_1": [1.0, 2.0, 3.0],
        "dose": [0.5, None, 1234.25],
        "city": ["Orléans", "Bern", None],
        "seen": [datetime(2024, 1, 31), datetime(2024, 2, 1), datetime(2024, 2, 2)],
        "label": ["007", "1.0", "None"],
    }
)
LABEL = {"label": "label"}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "table [1]"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def parquet():
    stream = io.BytesIO()
    EXPECTED.write_parquet(stream)
    return stream.getvalue()


def workbook(notes=("Read me",)):
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream, {"default_date_format": "dd/mm/yy", "in_memory": True}) as book:
        book.set_properties({"created": datetime(2024, 1, 1)})
        sheet = book.add_worksheet("notes")
        sheet.write_row(0, 0, notes)
        sheet.write_row(1, 0, notes)
        sheet = book.add_worksheet("doses")
        for number, row in enumerate([["A title"], [], EXPECTED.columns, *EXPECTED.rows()]):
            sheet.write_row(number, 0, row)
    return stream.getvalue()


SPELLINGS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace("0.5", "0,5").replace("1234.25", "1.234,25"),
    "title over decimal commas": "Doses\n" + CLEAN.replace(",", ";").replace("0.5", "0,5").replace(".25", ",25"),
    "thousands": CLEAN.replace("1234.25", '"$1,234.25"'),
    "spaces": CLEAN.replace(",", " , ").replace("Bern", '"Bern"'),
    "title": "Doses\n\n" + CLEAN,
    "padded title": "Doses,,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\r\n \n,,,,\r"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "bars": CLEAN.replace(",", "|"),
    "rule": CLEAN.replace("label\n", "label\n-,---,,,\n"),
    "commas in a title": "Doses, 2024\nBy Smith, J\n"
    + CLEAN.replace(",", ";").replace(".25", ",25").replace("0.", "0,"),
    "other gap": CLEAN.replace("NA", "-"),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "day first": CLEAN.replace("2024-01-31", "31.01.2024").replace("2024-02-01", "1.2.24"),
    "month first": CLEAN.replace("2024-01-31", "1/31/2024 12:00 AM").replace("2024-02-01", "02/01/2024"),
    "month names": CLEAN.replace("2024-01-31", "31-Jan-24").replace("2024-02-01", '"February 1, 2024"'),
    "offsets": CLEAN.replace("01-31", "01-31T02:00:00+02:00").replace("02-01", "02-01T00:00:00.000Z"),
    **{encoding: CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")},
    "xz": lzma.compress(CLEAN.encode()),
    "Parquet": parquet(),
    "compressed Parquet": gzip.compress(parquet()),
    "xlsx": workbook(),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_of_one_table(saved, name):
    path = saved(SPELLINGS[name])
    assert_frame_equal(read_table(path, LABEL).frame, EXPECTED)
    batches = [table.frame for table in iter_table(path, LABEL, batch_cells=5)]
    assert len(batches) == 3
    assert_frame_equal(pl.concat(batches), EXPECTED)


def test_one_new_row_is_read_as_in_training(saved):
    kinds = read_table(saved("dose,room,seen,left\n1,a,31/01/2024,2024-01-01\n2,7,01/02/2024,\n")).kinds
    assert kinds == {"dose": "number", "room": "category", "seen": "day-first date", "left": "date"}
    frame = next(iter_table(saved("Seen,ROOM,extra,dose,left\n03/04/2024,7,inf,,\n"), kinds, others=False)).frame
    assert frame.rows(named=True) == [{"seen": datetime(2024, 4, 3), "room": "7", "dose": None, "left": None}]
    assert frame.dtypes == [pl.Datetime, pl.String, pl.Float64, pl.Datetime]


@pytest.mark.parametrize(
    ("content", "options", "row"),
    [
        ("a;b\n1,234;x\n", {"decimal": ","}, (1.234, "x")),
        ("a;b\n1,234;x\n", {"decimal": "."}, (1234, "x")),
        ("a;b\n1.234;0,5\n", {}, (1234, 0.5)),
        ("a;b\n1,234;0.5\n", {}, (1234, 0.5)),
        ("a\n01/02/2024\n", {"day_first": False}, (datetime(2024, 1, 2),)),
        ("a b c\n5  2.5 x \n", {}, (5, 2.5, "x")),
        ("5!2.5\n", {"header": False, "separator": "!"}, (5, 2.5)),
        ("a;b;c;d\n(3.5);2-;1 234.5;red\u00a0fox\n", {}, (-3.5, -2, 1234.5, "red fox")),
        ("a\nда\n".encode("cp1251"), {"encoding": "cp1251"}, ("да",)),
        ("a;b\n0,5;2,5\n", {}, (0.5, 2.5)),
        ('a,b\n"Lee, A",x;y\n', {}, ("Lee, A", "x;y")),
        ("Title\na|b\n0,5|Lee, A\n", {}, (0.5, "Lee, A")),
        ("a\tb\nx, y\t1,234.5\n", {}, ("x, y", 1234.5)),
        ("0,1,2,y\n4,5,6,x\n", {}, (4, 5, 6, "x")),
        ('a,b\n"x\ny",5" nail\n', {}, ("x\ny", '5" nail')),
    ],
)
def test_what_is_stated_or_shown_elsewhere_settles_doubts(saved, content, options, row):
    assert read_table(saved(content), options=TableOptions(**options)).frame.rows() == [row]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("a,b\n", "no rows"),
        ("+1 1:0.5 2:1\n-1 1:3\n", "LIBSVM"),
        ("a,a\n1,2\n", "2 columns are named 'a'"),
        ("a,b\n1,2\n\n3\n4,5\n", "line 4: expected 2 cells but found 1"),
        ("a,b\n1,2\n3,4,5\n4,5\n", "line 3: expected 2 cells but found 3"),
        ('a,b\n1,"x\n2,y\n', "line 2: .*closing quote"),
        ("a;b;c\n0,5;1;x\n1,5;2\n2,5;3;z\n", "line 3: expected 3 cells but found 2, starting with '1,5'"),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n", "line 1: .*header"),
        ("a;b\n1,234;x\n", "line 2, column 'a': .*decimal mark"),
        ("a\n01/02/2024\n", "line 2, column 'a': .*day or the month"),
        ("a\n1\ninf\n", "line 3, column 'a': 'inf' is not a finite"),
        ("a\n" + "1\n" * 20 + "about 3\n", "line 22, column 'a': 'about 3'"),
        (parquet()[:-20], "Parquet"),
        (workbook()[:-200], "xlsx"),
        (gzip.compress(CLEAN.encode())[:-9], "truncated"),
    ],
    ids=range(16),
)
def test_errors_name_the_place_and_the_cause(saved, content, message):
    with pytest.raises(FileFormatError, match=message):
        read_table(saved(content))


def test_a_workbook_with_two_tables_needs_a_choice(saved):
    path = saved(workbook(notes=("a", "table")))
    with pytest.raises(FileFormatError, match="which sheet to read: 'notes', 'doses'"):
        read_table(path)
    assert_frame_equal(read_table(path, LABEL, options=TableOptions(sheet="doses")).frame, EXPECTED)


def test_stored_numbers_ignore_the_decimal_mark_of_text(tmp_path):
    pl.DataFrame({"stored": [1.234, None], "text": ["0,5", "1.234"]}).write_parquet(tmp_path / "table")
    assert read_table(tmp_path / "table").frame.rows() == [(1.234, 0.5), (None, 1234)]


def test_a_column_that_is_absent_or_of_another_kind(saved):
    with pytest.raises(FileFormatError, match="no column is named 'age'"):
        read_table(saved(CLEAN), {"age": "number"})
    with pytest.raises(FileFormatError, match="line 2, column 'city': 'Orléans' is not a finite number"):
        read_table(saved(CLEAN), {"city": "number"})


@pytest.mark.parametrize("name", ["clean", "decimal commas", "xlsx"])
def test_mutated_tables_are_read_or_refused(saved, mutations, name):
    for content in mutations(saved(SPELLINGS[name]).read_bytes(), 30):
        try:
            assert len(read_table(saved(content)).frame) > 0
        except FileFormatError as error:
            assert str(error).isprintable()


def test_written_text_is_never_a_formula_and_numbers_stay_as_typed(tmp_path):
    labels = ["-1", "+1", "007", "=1+1", "-2+3", "@a", "a,b", None]
    frame = pl.DataFrame({"=name": labels, "score": [-0.5] * 8})
    write_csv(tmp_path / "out.csv", iter([frame[:3], frame[3:]]))
    cells = ["-1", "+1", "007", "'=1+1", "'-2+3", "'@a", '"a,b"', ""]
    assert (tmp_path / "out.csv").read_text().splitlines() == ["'=name,score", *(f"{cell},-0.5" for cell in cells)]


def test_a_late_error_leaves_the_old_output(saved, tmp_path):
    output = tmp_path / "out.csv"
    output.write_text("old")
    with pytest.raises(FileFormatError, match="line 4"):
        write_csv(output, (table.frame for table in iter_table(saved("a\n1\n2\nx\n"), batch_cells=1)))
    assert output.read_text() == "old"


def test_a_later_batch_settles_the_decimal_mark(saved):
    path = saved("a;b\n1.234;x\n7;y\n0,5;z\n")
    assert [table.frame["a"].item() for table in iter_table(path, batch_cells=2)] == [1234, 7, 0.5]


def test_after_decimal_commas_a_lone_point_is_not_guessed(saved):
    assert next(iter_table(saved("a;b\n1.234;x\n"))).frame["a"].item() == 1.234
    with pytest.raises(FileFormatError, match=r"line 2, column 'a': .*state the decimal mark"):
        next(iter_table(saved("a;b\n1.234;x\n"), usual_decimal=","))


def test_dashes_that_are_values_are_no_rule_under_the_header(saved):
    assert read_table(saved("a,b\n-,-\n+,+\n-,+\n")).frame.rows() == [("-", "-"), ("+", "+"), ("-", "+")]
