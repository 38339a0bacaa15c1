"""Training in two CPU processes under torchrun, and what a GPU needs of a step."""

import contextlib
import os
import sys

import pytest
import torch

import common
from common.engines import Hardware
from common.errors import DgsegError
from tests.engines.builders import small_trainer
from tests.engines.in_each_process import DISTINCT_METHODS
from tests.support import (
    BUNDLES,
    ROOT,
    command_line,
    config,
    quick_settings,
    read_csv,
    same_tensors,
    shell,
    snapshot,
    train,
)


def torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--local-addr", "127.0.0.1"]
    rendezvous = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    return shell([*launcher, *rendezvous, *map(str, arguments)], ROOT, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("processes")


@pytest.fixture(scope="module")
def ranks(folder, phantoms):
    done = torchrun("-m", "tests.engines.in_each_process", folder, *map(phantoms, BUNDLES))
    assert done.returncode == 0, done.stderr
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("method", DISTINCT_METHODS)
def test_processes_see_other_samples_end_alike_and_resume_exactly(method, ranks):
    first, second = (results[method] for results in ranks)
    assert not torch.equal(first["batch"], second["batch"])
    assert first["resumed_from"] == second["resumed_from"] == 4
    for weights in (first["resumed"], second["whole"], second["resumed"]):
        assert same_tensors(weights, first["whole"])


@pytest.mark.parametrize(("method", "state"), [("srw", "mask"), ("robustnet", "mask"), ("dofe", "pool")])
def test_the_state_that_they_share_was_learned(method, state, ranks):
    assert any(tensor.any() for name, tensor in ranks[1][method]["whole"].items() if name.endswith(state))


def test_the_optimiser_gets_the_mean_gradient(ranks):
    first, second = (results["gradients"] for results in ranks)
    assert not torch.allclose(first["own"], second["own"])
    assert torch.allclose(first["used"], (first["own"] + second["own"]) / 2)


@pytest.mark.parametrize("bundle", BUNDLES)
def test_each_case_counts_once_and_only_the_first_process_writes(bundle, ranks, folder):
    first, second = (results[bundle] for results in ranks)
    run = folder / "machine0" / bundle
    cases = {role: [] for role in ("validation", "unseen")}
    for row in read_csv(run / "split.csv"):
        cases.get(row["role"], []).append((row["site"], row["case"]))
    assert same_tensors(first["weights"], second["weights"])
    assert second["scored"]
    assert sorted(first["scored"] + second["scored"]) == sorted(cases["validation"] + cases["unseen"])
    assert len(set(first["counted"])) == len(first["counted"])
    assert {row[:2] for row in first["counted"]} == set(cases["validation"])
    assert first["dice"] == second["dice"]
    assert not (folder / "machine1").exists()
    assert common.load_bundle(run / "bundle").name[0] == bundle


def test_the_documented_command_trains_and_one_process_cannot_take_its_run_over(phantoms, tmp_path):
    settings = quick_settings("polyp") | {"dataset_dir": phantoms("polyp"), "output_dir": tmp_path}
    files = str([config("polyp"), config("polyp", "multi_gpu_train")])
    done = torchrun(*command_line("training", files, **settings)[1:])
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("in each of 2 processes") == 1
    assert (tmp_path / "bundle" / "configs" / "multi_gpu_train.json").is_file()
    before = snapshot(tmp_path)
    with pytest.raises(DgsegError, match=r"other settings \(processes\)"):
        train("polyp", phantoms("polyp"), tmp_path, "multi_gpu_train")
    assert snapshot(tmp_path) == before


def test_several_processes_without_the_overlay_are_refused(phantoms, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(DgsegError, match=r"multi_gpu_train\.json"):
        train("polyp", phantoms("polyp"), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("method", DISTINCT_METHODS)
def test_a_step_never_reads_a_value_back_from_the_device(method, monkeypatch):
    """The meta device holds no values, so all that would make the host wait for a GPU raises there."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    trainer = small_trainer(method, device="meta")
    trainer.max_gradient_norm = 1
    terms = trainer.network.train_step(trainer.batch(0), trainer)
    assert {term.device for term in terms.values()} == {Hardware("meta").device}
