import hashlib
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from tests.data.helpers import published_test_rows
from trustgtn_fast.data import (
    DATASETS,
    Users,
    datasets,
    load_dataset,
    load_node2vec,
    load_split,
    read_ratings,
)
from trustgtn_fast.errors import InputError

CONTENT = b"1,2,-3,10\n2,3,1,20\n3,1,5,30\n"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The address of a server for `tmp_path`, with an empty cache and no local data."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    monkeypatch.delenv("TRUSTGTN_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture
def toy(site, monkeypatch):
    dataset = datasets.Dataset(site, "toy.csv", hashlib.sha256(CONTENT).hexdigest(), bins=(0,))
    monkeypatch.setitem(DATASETS, "toy", dataset)


def test_a_download_is_cached(toy, write):
    served = write(CONTENT, "toy.csv")
    assert load_dataset("toy").level.tolist() == [0, 1, 1]
    served.unlink()
    assert load_dataset("toy", bins=[2]).level.tolist() == [0, 0, 1]


def test_a_wrong_download_is_refused(toy, write, tmp_path):
    write(CONTENT + b"1,3,1,40\n", "toy.csv")
    with pytest.raises(InputError, match="checksum is wrong"):
        load_dataset("toy")
    assert not list((tmp_path / "cache").iterdir())


def test_a_failed_download_says_what_to_do(toy, site, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=f"{site}toy.csv.*{tmp_path / 'cache'}.*TRUSTGTN_DATA"):
        load_dataset("toy")
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "toy.csv").write_bytes(CONTENT)
    monkeypatch.setenv("TRUSTGTN_DATA", str(tmp_path / "own"))
    assert len(load_dataset("toy")) == 3


def test_counts_stand_in_for_a_checksum(site, write, monkeypatch):
    write(CONTENT, "toy.csv")
    monkeypatch.setitem(DATASETS, "toy", datasets.Dataset(site, "toy.csv", level_counts=(1, 1, 2)))
    with pytest.raises(InputError, match=r"counts are \(1, 1, 1\)"):
        load_dataset("toy")


def test_node2vec_comes_out_of_its_archive(site, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "_TRUSTGNN", site)
    with zipfile.ZipFile(tmp_path / "advogato.zip", "w") as archive:
        archive.writestr("advogato/advogato_node_vec.txt", "1.0 3 4\n0.0 1 2\n")
    assert load_node2vec(Users.numbered(2)).tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("file", "users", "ratings", "levels"),
    [
        ("advogato-rating_4_label.txt", 5280, 54382, 4),
        ("soc-sign-bitcoinotc.csv.gz", 5881, 35592, 20),
        ("soc-sign-epinions.txt.gz", 131828, 841372, 2),
        ("out.advogato", 6539, 51127, 3),
        ("advogato-graph-2014-07-07.dot", 7419, 56461, 4),
    ],
)
def test_public_files(public_file, file, users, ratings, levels):
    read = read_ratings(public_file(file))
    assert (len(read.users), len(read), len(read.levels)) == (users, ratings, levels)


def test_advogato_has_the_published_split(public_file):
    level = 3 - np.loadtxt(public_file(DATASETS["advogato"].file))[:, 2:].argmax(axis=1)
    test = published_test_rows(level, 0.2, 35213)
    split = load_split("advogato")
    assert np.array_equal(split.ratings.level, level)
    assert np.bincount(level).tolist() == [4576, 9840, 22326, 17640]
    assert np.array_equal(split.test, test)


def test_advogato_has_node2vec_vectors(public_file):
    public_file(DATASETS["advogato"].file)
    table = np.loadtxt(public_file("advogato_node_vec.txt.gz"), dtype=np.float32)
    users = load_dataset("advogato").users
    assert np.allclose(load_node2vec(users)[users.find(table[:, 0], side=0)], table[:, 1:])


def test_bitcoin_is_signs_split_at_random(public_file):
    path = public_file(DATASETS["bitcoin-otc"].file)
    split = load_split("bitcoin-otc")
    assert (split.kind, split.ratings.levels.names) == ("random", ("<=0", ">0"))
    assert load_split(path).kind == load_split("bitcoin-otc", kind="time").kind == "time"
