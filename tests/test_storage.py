"""Saved models open whole, and saving destroys nothing."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import ids, probabilities
from trustgtn_fast import InputError, Ratings, TrustModel, storage


@pytest.fixture
def saved(models, tmp_path):
    models["default"].save(tmp_path / "model")
    return tmp_path / "model"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_loaded_model_gives_the_same_probabilities(model, split, tmp_path):
    model.save(tmp_path / "a" / "b")
    loaded, pairs = TrustModel.load(tmp_path / "a" / "b"), ids(split.ratings)
    assert loaded.predict(*pairs).equals(model.predict(*pairs))
    on_cpu = TrustModel.load(tmp_path / "a" / "b", device="cpu", backend="reference")
    np.testing.assert_allclose(
        probabilities(on_cpu, *pairs), probabilities(model, *pairs), atol=1e-4
    )


def test_ids_sides_cuts_times_and_features_are_kept(tmp_path):
    source, target = ["007", "Zoë", "NA", "007"], ["007", "=1", "=1", "=1"]
    ratings = Ratings.from_arrays(
        source, target, [-3, 4, 9, 1], [4, 3, 2, 1], bins=[0], separate_ids=True
    )
    model = TrustModel.fit(ratings, features=np.eye(5), epochs=2)
    model.save(tmp_path / "model")
    loaded = TrustModel.load(tmp_path / "model")
    assert loaded.levels == model.levels and loaded.ratings.time.tolist() == [4, 3, 2, 1]
    assert loaded.predict(source, target).equals(model.predict(source, target))


def test_format_version_1_still_opens():
    """The folder was written by the first release. It must never be written again."""
    folder = Path(__file__).parent / "saved"
    for preset in "default", "paper":
        expected = json.loads((folder / f"v1-{preset}" / "expected.json").read_text())
        model = TrustModel.load(folder / f"v1-{preset}", device="cpu")
        found = probabilities(model, expected["source"], expected["target"])
        np.testing.assert_allclose(found, expected["probabilities"], atol=1e-5)


@pytest.mark.parametrize("name", [storage.MANIFEST, *storage.FILES])
@pytest.mark.parametrize("harm", ["cut", "missing"])
def test_damage_is_named(saved, name, harm):
    path = saved / name
    path.unlink() if harm == "missing" else path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match=f"(?=.*damaged).*{name}"):
        TrustModel.load(saved)


def test_a_newer_format_asks_for_an_upgrade(saved):
    path = saved / storage.MANIFEST
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2}))
    with pytest.raises(InputError, match=r"version 2.*upgrade"):
        TrustModel.load(saved)


@pytest.mark.parametrize("name", ["thesis.tex", storage.MANIFEST])
def test_somebody_elses_folder_or_file_is_left_alone(models, tmp_path, name):
    (tmp_path / name).write_text('{"version": 1}')
    before = contents(tmp_path)
    for place in tmp_path, tmp_path / name, tmp_path / name / "inside":
        with pytest.raises(InputError, match=r"not a saved model|cannot be written"):
            models["default"].save(place)
    assert contents(tmp_path) == before


def test_saving_again_keeps_what_users_put_there(models, saved):
    (saved / "notes").mkdir()
    (saved / "notes" / storage.USERS).write_text("mine")
    models["paper"].save(saved)
    assert TrustModel.load(saved).config == models["paper"].config
    assert (saved / "notes" / storage.USERS).read_text() == "mine"
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("moment", ["writing", "swapping"])
def test_an_interrupted_save_leaves_the_old_model(models, saved, monkeypatch, moment):
    def interrupt(*_):
        raise KeyboardInterrupt

    before, rename = contents(saved.parent), Path.rename
    if moment == "writing":
        monkeypatch.setattr(storage.pq, "write_table", interrupt)
    else:
        monkeypatch.setattr(
            Path, "rename", lambda p, to: (interrupt if p.name == "new" else rename)(p, to)
        )
    with pytest.raises(KeyboardInterrupt):
        models["paper"].save(saved)
    assert contents(saved.parent) == before and list(saved.parent.iterdir()) == [saved]
