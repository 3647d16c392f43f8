import csv
import io

import pyarrow as pa
import pytest

from tests.data.helpers import spelled
from trustgtn_fast.data import read_pairs, read_ratings, write_csv

hypothesis = pytest.importorskip("hypothesis")
given, st = hypothesis.given, pytest.importorskip("hypothesis.strategies")

quick = hypothesis.settings(
    max_examples=150,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
ids = st.one_of(
    st.sampled_from(["007", "NA", "nan", "Zoë", "=1+1", "-5", "-x", "@a", "#7", "1" * 20]),
    st.text('ab01 ,;|."é中', min_size=1, max_size=6).map(str.strip).filter(bool),
)


@quick
@given(
    pairs=st.lists(st.tuples(ids, ids), min_size=3, max_size=12),
    levels=st.sampled_from([("1", "2"), ("-0,5", "0,5"), (".6", "1"), ("Observer", "Master")]),
    delimiter=st.sampled_from(",;\t| "),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    newline=st.sampled_from(["\n", "\r\n", "\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    top=st.sampled_from(["", "# a comment\n", "Ratings\n\n"]),
    order=st.permutations(range(3)),
)
def test_any_dialect_reads_back(
    write, pairs, levels, delimiter, quoting, newline, encoding, top, order
):
    rows = [(*pair, levels[n % 2]) for n, pair in enumerate(pairs)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=newline)
    writer.writerows([row[i] for i in order] for row in [("Rater", "Ratee", "Score"), *rows])
    ratings = read_ratings(write((top + text.getvalue()).encode(encoding)))
    assert spelled(ratings) == rows
    assert ratings.levels.names == levels


@quick
@given(st.lists(st.tuples(ids, ids | st.sampled_from(["'=a", "'a", "a\tb", "a\nb"])), max_size=9))
def test_written_pairs_read_back(write, pairs):
    source, target = (pa.array([pair[i] for pair in pairs], pa.string()) for i in (0, 1))
    file = io.BytesIO()
    write_csv(pa.table({"source": source, "target": target, "p_1": [0.5] * len(pairs)}), file)
    assert read_pairs(write(file.getvalue())) == (source, target)


def test_output_is_streamed_quoted_where_needed_and_guarded():
    cells = ["plain", "a,b", 'q"', "=1+1", "+1", "@x", "-x", "-1.5", "\tx", None]
    table = pa.table({"id": cells, "=n": range(0, -10, -1)})
    file = io.BytesIO()
    write_csv(iter([table[:0], table[:4], table[4:]]), file)
    assert file.getvalue().decode().split("\n") == [
        "id,'=n",
        "plain,0",
        '"a,b",-1',
        '"q""",-2',
        "'=1+1,-3",
        "'+1,-4",
        "'@x,-5",
        "'-x,-6",
        "-1.5,-7",
        '"\'\tx",-8',
        ",-9",
        "",
    ]
