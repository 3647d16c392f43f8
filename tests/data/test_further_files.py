import json
from dataclasses import asdict

import pytest

from tests.data.helpers import spelled
from trustgtn_fast.data import Layout, read_pairs, read_ratings, read_timed_pairs
from trustgtn_fast.errors import InputError

DAY = 1705276800  # 15 January 2024
REVERSED = "place,who,mark,seen\ns1,ann,1,15/01/2024\ns2,bob,2,16/01/2024\n"


@pytest.fixture
def like(write):
    return read_ratings(write(REVERSED, "first.csv"), columns=["who", "place", "mark", "seen"])


def test_a_layout_survives_json(like):
    assert like[:1].layout == Layout((1, 0, 2, 3), 4, ("place", "who", "mark", "seen"), None, "dmy")
    assert Layout(**json.loads(json.dumps(asdict(like.layout)))) == like.layout


@pytest.mark.parametrize(
    "content",
    [
        "place,who,mark,seen\ns3,cy,2,01/02/2024\n",
        "Seen;Mark;Who;note;Place\n01/02/2024;2;cy;x;s3\n",
        "source,target,level,time\ncy,s3,2,2024-02-01\n",
    ],
)
def test_a_further_file_is_read_like_the_first(write, like, content):
    new = read_ratings(write(content), like=like)
    assert (spelled(new), new.levels) == ([("cy", "s3", "2")], like.levels)
    assert new.time.tolist() == [DAY + 17 * 86400]
    source, target, time = read_timed_pairs(write(content), like=like)
    assert (source.to_pylist(), target.to_pylist()) == (["cy"], ["s3"])
    assert time.tolist() == new.time.tolist()
    assert read_pairs(write(content), like=like) == (source, target)


@pytest.mark.parametrize("content", ["s3,cy,2\n", "s3,cy,2,15/01/2024\n", "a,b,c\ns3,cy,2\n"])
def test_rater_and_rated_are_never_swapped_in_silence(write, like, content):
    for read in (read_ratings, read_pairs, read_timed_pairs):
        with pytest.raises(InputError, match=r"columns 'who', 'place'.*--columns"):
            read(write(content), like=like)
    assert spelled(read_ratings(write(content), like=like, columns=[2, 1, 3]))[0][0] == "cy"


def test_usual_names_that_were_overruled_need_the_same_header(write):
    path = write("source,target,level\na,b,1\nb,c,2\n", "first.csv")
    like = read_ratings(path, columns=["target", "source", "level"])
    assert spelled(read_ratings(path, like=like)) == spelled(like)
    with pytest.raises(InputError, match="--columns"):
        read_pairs(write("source,target\nb,a\n"), like=like)


def test_positions_levels_ids_and_the_time_format_are_remembered(write):
    options = {"columns": [3, 2, 4, 5], "time_format": "%d%b%Y", "separate_ids": True}
    like = read_ratings(write("x,1,2,bad,15Jan2024\nx,2,1,good,16Jan2024\n"), **options)
    new = read_ratings(write("x,7,8,GOOD,15Jan2024\n"), like=like)
    assert (spelled(new), new.time.tolist()) == ([("8", "7", "good")], [DAY])
    assert len(like.extended(new).users) == 6
    assert read_ratings(write("x,7,8,bad,2024-01-15\n"), like=like).time.tolist() == [DAY]


def test_a_time_that_was_left_out_stays_out(write):
    path = write("source,target,level,date\na,b,1,?\nb,c,2,?\n")
    like = read_ratings(path, columns=[1, 2, 3])
    assert read_ratings(path, like=like).time is None
    assert read_timed_pairs(path, like=like)[2] is None


def test_a_further_file_may_bring_times(write):
    like = read_ratings(write("a,b,1\nb,c,2\n"))
    assert read_ratings(write("a,b,1,0\n"), like=like).time.tolist() == [0]  # it is not one-hot


@pytest.mark.parametrize(
    ("first_time", "content", "columns", "time"),
    [
        (DAY, "a,b\n", None, None),
        (DAY, "a,b,2\n", None, None),
        (DAY, "a,b,2024-01-15\n", None, DAY),
        (DAY, f"a,b,{DAY}\n", None, DAY),
        (DAY, "a,b,2,20240115\n", None, DAY),
        (DAY, "to,asked_at,from\nb,2024-01-15,a\n", None, DAY),
        (DAY, "who,whom,moment\na,b,2024-01-15\n", None, DAY),
        (DAY * 1000, "source,target,time\na,b,2024-01-15\n", None, DAY * 1000),
        (5, "a,b,7\n", None, None),
        (5, "a,b,7\n", [1, 2, 3], 7),
        (5, "a,b,2\n", [1, 2, 3], None),
        (5, "source,target,time\na,b,2\n", None, 2),
        (5, "a,b,2,7\n", None, 7),
    ],
)
def test_timed_pairs(write, first_time, content, columns, time):
    like = read_ratings(write(f"a,b,1,{first_time}\nb,c,2,{first_time}\n", "first.csv"))
    source, target, times = read_timed_pairs(write(content), like=like, columns=columns)
    assert (source.to_pylist(), target.to_pylist()) == (["a"], ["b"])
    assert times is None if time is None else times.tolist() == [time]


def test_a_further_file_with_times_of_another_kind_is_refused(write, like):
    for read in (read_ratings, read_timed_pairs):
        with pytest.raises(InputError, match=r"ratings\.csv: the ratings' times are dates"):
            read(write("source,target,level,time\na,b,1,7\n"), like=like)
