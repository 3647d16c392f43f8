"""Tables that invite a wrong reading. Each gives the right ratings, or names the option for it."""

import pytest

from tests.data.helpers import spelled
from trustgtn_fast.data import Users, as_text, load_split, read_pairs, read_ratings
from trustgtn_fast.errors import InputError

DAY = 1705276800  # 15 January 2024


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, DAY) for name in ["review_date", "updated_at", "created_utc", "rated_on"]),
        *((name, DAY) for name in ["event_time", "unixReviewTime", "Date of review"]),
        ("seen", "2024-01-15"),
        ("wann", "15.01.2024"),
        ("seen", "20240115"),
        ("seen", "15-Jan-24"),
        ("seen", "January 15 2024"),
    ],
)
def test_a_spare_column_that_is_named_like_a_time_or_holds_dates_is_the_time(write, name, value):
    text = f"reviewer,seller,rating,lifetime,{name}\na,b,1,7,{value}\nb,c,2,8,{value}\n"
    assert read_ratings(write(text)).time.tolist() == [DAY, DAY]
    text = f"{name},who,whom,mark\n{value},a,b,1\n{value},b,c,2\n"
    assert read_ratings(write(text)).time.tolist() == [DAY, DAY]


@pytest.mark.parametrize("value", ["1.2.3", "1.2.10", "10.11.12.13", "555-123-4567", "May do 2"])
def test_other_spare_columns_are_ignored(write, value):
    assert read_ratings(write(f"from,to,sign,x\na,b,1,{value}\nb,c,2,{value}\n")).time is None


def test_such_a_time_decides_the_split(write):
    rows = "".join(f"u{n},v,{n % 2},2024-01-{n}\n" for n in range(20, 10, -1))
    split = load_split(write("reviewer,seller,rating,review_date\n" + rows))
    assert (split.kind, split.test.tolist()) == ("time", [1, 0])


@pytest.mark.parametrize(
    "header",
    ["itemID,userID,rating", "user,rated_by,rating", "shop,customer,mark", "x,reviewedBy,stars"],
)
def test_names_may_put_the_rater_second(write, header):
    path = write(f"{header}\nlamp,kit,4\ndesk,lou,2\n")
    assert spelled(read_ratings(path)) == [("kit", "lamp", "4"), ("lou", "desk", "2")]
    assert read_pairs(path)[0].to_pylist() == ["kit", "lou"]


RATINGS = [("1", "2", "5"), ("2", "3", "7")]
TIMED = "source,target,level,date\n1,2,5,{}\n2,3,7,{}\n"


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        ("item,x,rating\n2,1,5\n3,2,7\n", "'item' rates 'x' or is rated", {"columns": [2, 1, 3]}),
        ("x,user,rating\n1,2,5\n2,3,7\n", "'x' rates 'user' or is rated", {"columns": [1, 2, 3]}),
        (
            "from,to,sign,created_on,updated_at\n1,2,5,1,1\n2,3,7,1,1\n",
            "'created_on', 'updated_at' could be the time",
            {"columns": [1, 2, 3, 4]},
        ),
        ("2\t3\t2\n1\t2\t5\n2\t3\t7\n", "row 1: .*users, items and rows", {"header": True}),
        ("90 80 7000\n1 2 5\n2 3 7\n", "row 1: .*users, items and rows", {"header": True}),
        ("0,1,2\n1,2,5\n2,3,7\n", "row 1: .*pandas.*--header", {"header": True}),
        (TIMED.format("24-01-15", "23-12-31"), "year first or last", {"time_format": "%y-%m-%d"}),
        (TIMED.format("01.2024", "12.2023"), "a month or a number", {"time_format": "%m.%Y"}),
    ],
)
def test_what_the_file_does_not_settle_needs_an_option(write, content, message, options):
    with pytest.raises(InputError, match=message):
        read_ratings(write(content))
    ratings = read_ratings(write(content), **options)
    assert spelled(ratings) == RATINGS
    if "time_format" in options:
        assert DAY >= ratings.time[0] > ratings.time[1] >= DAY - 45 * 86400


@pytest.mark.parametrize("first", ["9,9,5", "1,9,8", "9,9,1"])
def test_a_first_row_that_cannot_be_a_size_line_is_a_rating(write, first):
    assert len(read_ratings(write(f"{first}\n1,2,5\n2,3,7\n"))) == 3


def test_triples(write):
    rows = "kit\tlikes\tlou\nlou\tshuns\tmo\nmo\tlikes\tkit\n"
    with pytest.raises(InputError, match=r"triples.*--columns 1,3,2"):
        read_ratings(write(rows))
    for ratings in (
        read_ratings(write(rows), columns=[1, 3, 2]),
        read_ratings(write("head\trelation\ttail\n" + rows)),
    ):
        assert (len(ratings), spelled(ratings)[0]) == (3, ("kit", "lou", "likes"))
    assert len(read_ratings(write("1,lamp,2\n2,desk,1\n")).levels) == 2


@pytest.mark.parametrize("header", ["source,target,rating", "who,whom,rating"])
def test_exports_that_were_joined(write, header):
    parts = (f"{header}\r\n{rows}".encode("utf-8-sig") for rows in ("a,b,good\n", "b,c,bad\n"))
    assert spelled(read_ratings(write(b"".join(parts)))) == [("a", "b", "good"), ("b", "c", "bad")]


@pytest.mark.parametrize(
    "content",
    [
        "".join(" ".join(f"{int(cell):.18e}" for cell in row) + "\n" for row in RATINGS),
        "1,2.0,5\n2,3.0,7\n",
        '%made\n% A note with a "quoted title that\n% runs on" to here.\n1 2 5\n2 3 7\n',
        '1 2 5\n# an "open quote\n2 3 7\n',
        "# a long preface\n" * 600 + "1 2 5\n2 3 7\n",
        'source,target,level,note\n1,2,5,"' + "long, " * 30_000 + '\n# end"\n2,3,7,x\n',
    ],
    ids=["savetxt", "floats", "quote on top", "quote below", "preface", "long cell"],
)
def test_habits_of_tools(write, content):
    assert spelled(read_ratings(write(content))) == RATINGS


def test_a_models_users_may_be_named_like_floats(write):
    source, _ = read_pairs(write("1.0,2.0\n"), known=Users(as_text(["1.0", "2.0"])))
    assert source.to_pylist() == ["1.0"]


@pytest.mark.parametrize(
    ("content", "time_format", "message"),
    [
        (",a,b,c\na,0,1,0\nb,0,0,2\nc,1,0,0\n", None, "adjacency matrix"),
        (",1,2,3,4\n1,0,1,0,0\n2,0,0,1,0\n3,1,0,0,0\n4,0,0,-1,0\n", None, "adjacency matrix"),
        ("from,to,sign\na,b,good\nTo,From,Sign\nb,c,bad\n", None, "row 3: .*another order"),
        ("likes,kit,lou\nshuns,lou,mo\n", None, "relation in column 1; give --columns 2,3,1"),
        ("a,b,1\n#REF!,c,2\n", None, "row 2: '#REF!' is a spreadsheet's error"),
        ("a,b,good\nb,c,bad\nc,a,#VALUE!\n", None, "row 3: '#VALUE!' is a spreadsheet's"),
        ("Source,Target,Type,Weight\na,b,Directed,1\nb,c,Undirected,2\n", None, "row 2: only some"),
        ("from,to,sign,review_date\na,b,1,last week\nb,c,2,today\n", None, "cannot read the time"),
        ("from,to,sign,x\na,b,1,Mon Jan 15 2024\nb,c,2,Tue Jan 16 2024\n", None, "--time-format"),
        (TIMED.format("2023-02-28", "2023-02-30"), None, "row 3: cannot read the time"),
        (TIMED.format("28/02/2023", "29/02/2023"), None, "row 3: cannot read the time"),
        (TIMED.format("April 30 2023", "April 31 2023"), None, "row 3: cannot read the time"),
        (TIMED.format("30.4.23 +0100", "31.4.23 +0100"), "%d.%m.%y %z", "row 3: cannot read"),
        (TIMED.format("2024 EST", "2024 CET"), "%Y %Z", "does not give its offset"),
        ("a,b,1\nb,c,2\n", "%Y", "no column was found to hold the times"),
    ],
)
def test_refusals(write, content, time_format, message):
    with pytest.raises(InputError, match=message):
        read_ratings(write(content), time_format=time_format)


@pytest.mark.parametrize(
    ("value", "time_format", "seconds"),
    [
        ("9999-12-31", None, 253402214400),
        ("31/12/9999", None, 253402214400),
        ("29/02/2024", None, DAY + 45 * 86400),
        ("99-12-31", None, 946598400),
        ("2024-01", None, DAY - 14 * 86400),
        ("2024-01-15T00:00:00.123456789Z", None, pytest.approx(DAY + 0.123456, abs=1e-6)),
        ("1.3.24 00:30 +0100", "%d.%m.%y %H:%M %z", DAY + 46 * 86400 - 1800),
    ],
)
def test_dates_at_the_edges(write, value, time_format, seconds):
    ratings = read_ratings(write(TIMED.format(value, value)), time_format=time_format)
    assert ratings.time[0] == seconds
