"""Fuzzes the parsing that is our own, against the standard library."""

import contextlib
import csv
import io
import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamnb.features import cells
from streamnb.kernels.decimals import split_decimals
from streamnb_connectors.errors import ConnectorError
from streamnb_connectors.formats.base import Dialect
from streamnb_connectors.formats.delimited import Delimited
from streamnb_connectors.formats.json_table import read_table
from streamnb_connectors.reader import Reader

thorough = settings(max_examples=300)


class Trickle(io.RawIOBase):
    """Gives a few bytes at a time, as a pipe may."""

    def __init__(self, data, step):
        self.data, self.step = data, step

    def readable(self):
        return True

    def readinto(self, buffer):
        piece, self.data = (
            self.data[: min(self.step, len(buffer))],
            self.data[min(self.step, len(buffer)) :],
        )
        buffer[: len(piece)] = piece
        return len(piece)


def read(data, name, step=10_000, numeric=frozenset()):
    """Each record's line, and its cells or its fault."""
    reader = Reader(
        io.BufferedReader(Trickle(data, step)),
        name,
        Dialect(label="label", split_decimals=split_decimals),
    )
    found = []
    while batch := reader.read(numeric):
        rows = (
            batch.events
            if isinstance(batch.events, list)
            else [[c or "" for c in row] for row in batch.events.rows()]
        )
        found += [
            (line, batch.faults.get(at, row))
            for at, (line, row) in enumerate(zip(batch.places.tolist(), rows, strict=True))
        ]
    return found


@thorough
@given(
    st.lists(
        st.lists(st.text('ab,"\né', max_size=5).map("x{}".format), min_size=3, max_size=3),
        max_size=8,
    ),
    st.integers(1, 60),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_csv_writes_is_read_back(rows, step, quoting):
    text = io.StringIO()
    csv.writer(text, quoting=quoting).writerows([["p", "q", "label"], *rows])
    assert [row for _, row in read(text.getvalue().encode(), "a.csv", step)] == rows


@thorough
@given(
    st.lists(
        st.sampled_from([b",", b",", b'"', b"\n", b"\n", b"1", b"a", b"\r\n", b"\xff", b"\0"]),
        max_size=40,
    ).map(b"".join),
    st.integers(1, 20),
)
def test_broken_csv_is_read_the_same_in_any_pieces(body, step):
    text = b"p,q,label\n1,2,3\n" + body
    assert read(text, "a.csv", step) == read(text, "a.csv")


HEADS = {
    "a.csv": b"",
    "a.json": b"[",
    "a.jsonl": b"",
    "a.arff": b"@attribute p numeric\n@attribute label {a,'b c'}\n@data\n",
}


@thorough
@pytest.mark.parametrize("name", HEADS)
@given(
    st.lists(
        st.sampled_from(
            [bytes([b]) for b in b"{}[]\"':,;\t\\ \n\n\r%?01a\xff\0"]
            + [b'{"a":1}', b"NaN", b"1e999"]
        ),
        max_size=40,
    ).map(b"".join)
)
def test_any_bytes_give_records_or_a_clear_error(name, body):
    with contextlib.suppress(ConnectorError):
        lines = [line for line, _ in read(HEADS[name] + body, name, 7)]
        assert lines == sorted(lines)


@thorough
@given(
    st.lists(
        st.tuples(
            st.text("0123456789.-e", max_size=18)
            | st.from_regex(r"-?[0-9]{1,8}\.[0-9]{0,7}", fullmatch=True),
            st.text("ab é", max_size=3),
        ),
        min_size=1,
        max_size=3,
    )
)
def test_the_decimal_reader_is_exact_or_declines(rows):
    parser = Delimited(Dialect(split_decimals=split_decimals))
    parser.start(b"n,s\n", True)
    table = parser._read_plainest("".join(f"{n},{s}\r\n" for n, s in rows).encode(), frozenset("n"))
    if table is not None:
        assert [(repr(n), s) for n, s in table.rows()] == [
            (repr(float(n or "nan")), s) for n, s in rows
        ]
    else:
        assert not all(
            n.count(".") == 1
            and n.lstrip("0123456789") != ""
            and n.replace(".", "").isdigit()
            and len(n) < 17
            for n, _ in rows
        )


json_values = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**70), 2**70),
    st.floats(-9, 9),
    st.text('a:"null\\é', max_size=6),
    st.just([1]),
    st.just({"z": 1}),
)


@thorough
@given(
    st.lists(
        st.dictionaries(st.sampled_from(["n", "s", "i", "b", "new"]), json_values, max_size=3),
        max_size=2,
    ),
    st.booleans(),
)
def test_the_json_table_is_exact_or_declines(changes, escaped):
    usual = {"n": 1.5, "s": "u", "i": 7, "b": True}
    events = [usual] * 300 + [usual | change for change in changes] + [{"s": "null"}]
    table = read_table(
        [json.dumps(event, ensure_ascii=escaped).encode() for event in events], frozenset("n")
    )
    assert table is not None or changes
    for row, event in zip(table.to_dicts(), events, strict=True) if table is not None else ():
        exact = {
            k: repr(float(v) if k == "n" and type(v) is int else v)
            for k, v in event.items()
            if v is not None
        }
        if type(event.get("i")) is float:  # 7.0 among whole numbers is the same id or label as 7
            row["i"] = float(row["i"])
        assert {k: repr(v) for k, v in row.items() if v is not None} == exact


@pytest.mark.parametrize(
    "line",
    [
        b'{"n":1.5,"s":"u"}x',
        b'{"n":1.5,"s":"u"',
        b'{"n":1.5,"n":2.5,"s":"u"}',
        b"null",
        b"7",
        b"[]",
        b"",
        b'{"n":1e999,"s":"u"}',
        b'{"n":1.5,"s":"\xff"}',
    ],
)
def test_the_json_table_declines_a_broken_line(line):
    assert read_table([b'{"n":1.5,"s":"u"}'] * 300 + [line], frozenset()) is None


@thorough
@given(st.text("0123456789.,-/: %$()eTZ+", max_size=22), st.sampled_from([None, ".", ","]))
def test_any_cell_is_read_or_called_ambiguous(text, decimal):
    with contextlib.suppress(cells.Ambiguous):
        value = cells.number(text, decimal)
        assert not (isinstance(value, float) and math.isnan(value))
        cells.moment(text, None)
