"""Each case is read and preprocessed once."""

from collections import Counter

import numpy as np
import pytest

import common
from common import io
from common.data.memory import Memory, signature
from common.evaluation.plan import Plan
from common.evaluation.recipe import Recipe
from common.store.catalogue import find_bundle
from common.transforms import ResizePictured
from tests.support import quick_settings, same_tensors, train, weights

SETTINGS = {"holdout": "synthetic_d", "validation_fraction": 0.2, "train#trainer#max_epochs": 2}


@pytest.fixture
def work(monkeypatch):
    """How often each file was read, and resized for training and for prediction."""
    counts, read, resize = Counter(), io.read_scan, ResizePictured.__call__

    def counted_read(path, *arguments, **options):
        counts["read", str(path)] += 1
        return read(path, *arguments, **options)

    def counted_resize(self, data):
        counts["train" if "label" in data else "predict", data["scan"].name] += 1
        return resize(self, data)

    monkeypatch.setattr(io, "read_scan", counted_read)
    monkeypatch.setattr(ResizePictured, "__call__", counted_resize)
    return counts


def test_a_run_does_each_piece_of_work_once_and_ends_as_one_with_no_memory(work, phantoms, tmp_path):
    kept = train("polyp", phantoms("polyp"), tmp_path / "kept", **SETTINGS)
    assert set(work.values()) == {1}
    assert {kind for kind, _ in work} == {"read", "train", "predict"}
    work.clear()
    fresh = train("polyp", phantoms("polyp"), tmp_path / "fresh", cache_limit_gb=0, **SETTINGS)
    assert max(work.values()) > 2
    assert same_tensors(weights(kept), weights(fresh))
    assert (kept / "cases.csv").read_text() == (fresh / "cases.csv").read_text()


def test_the_runs_of_a_benchmark_share_that_work_and_do_not_calibrate(work, phantoms, tmp_path):
    settings = quick_settings("polyp") | {"validation_fraction": 0.2, "max_steps": 1}
    del settings["device"]
    recipe = Recipe(find_bundle("polyp"), phantoms("polyp"), settings=settings)
    runs = Plan(recipe, tmp_path, ["ibn"]).runs[:3]
    for run in runs:
        run.open(recipe, "cpu").get_parsed_content("training")
    assert set(work.values()) == {1}
    assert common.load_bundle(runs[0].folder / "bundle").calibration is None


def test_what_does_not_fit_is_made_again():
    memory = Memory(100)
    small, large = (lambda size=size: np.zeros(size, np.uint8) for size in (60, 200))
    assert memory.recall("large", large) is not memory.recall("large", large)
    assert memory.recall("first", small) is memory.recall("first", small)
    assert memory.recall("second", small) is not memory.recall("second", small)


def test_only_equal_transforms_have_equal_signatures():
    assert signature(ResizePictured([8, 8])) == signature(ResizePictured([8, 8])) != signature(ResizePictured([8, 9]))
    assert signature([lambda data: data]) is None
