import csv
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleeting.camera.files.csv_log import format_csv_line, read_csv_log
from fleeting.errors import FleetingError

COLUMNS = {"time_s": float, "text": str, "cut": bool}


@pytest.mark.parametrize(
    "saved",
    [
        "time_s,text,cut\n1.5,a,True\n",
        "\ufeffTime_s;TEXT;cut;my note\r\n\r\n1,5;a;TRUE;x\r\n;;;\r\n",
        "Participant 3\n\ncut\ttext\ttime_s\ntrue\ta\t1.5",
        "time_s,text,cut\n1.5,a,True\n2.5,torn by a cra",
    ],
)
def test_a_table_as_a_spreadsheet_saves_it(tmp_path, saved):
    (tmp_path / "t.csv").write_bytes(saved.encode())
    assert read_csv_log(tmp_path / "t.csv", COLUMNS) == [(1.5, "a", True)]


@pytest.mark.parametrize(
    ("saved", "message"),
    [(b"", "no header"), (b"time_s,text,cut\nsoon,a,True\n", "line 2"), (b"time_s,text,cut\n1,\xe9t,True\n", "UTF-8")],
)
def test_what_cannot_be_read_is_named(tmp_path, saved, message):
    (tmp_path / "t.csv").write_bytes(saved)
    with pytest.raises(FleetingError, match=message):
        read_csv_log(tmp_path / "t.csv", COLUMNS)


@given(st.text(st.sampled_from("=+-@'\",; \té1a")))
def test_text_stays_text(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("log") / "t.csv"
    path.write_bytes((format_csv_line(COLUMNS) + format_csv_line([math.nan, text, False])).encode())
    assert read_csv_log(path, COLUMNS)[0][1:] == (text, False)
    assert not next(csv.reader([format_csv_line([text, 1])]))[0].lstrip().startswith(tuple("=+-@"))
