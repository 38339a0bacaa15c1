"""Choosing a device, and leaving the process of a program that is not ours as it was."""

import os
import sys
from unittest import mock

import pytest
import torch
from torch._subclasses import FakeTensorMode

from common import DgsegError
from common.engines import Hardware, MirroredInferer, join_processes
from common.engines.hardware import usable_gpus
from common.networks import InstanceNorm
from tests.sharing.builders import IMAGE, STORED
from tests.support import config, shell

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def gpus(monkeypatch):
    """A machine with two GPUs that take tensors. Only those that a test adds to this set have kernels."""
    working, empty = set(), torch.empty

    def tensor(*shape, device=None):
        if not str(device).startswith("cuda"):
            return empty(*shape, device=device)
        return mock.Mock(device=torch.device("cuda", torch.device(device).index or 0))

    def conv2d(image, kernel):
        error = None if image.device.index in working else RuntimeError(f"{NO_KERNEL}\nCompile with more flags.")
        return mock.Mock(item=mock.Mock(side_effect=error))

    for name, value in {"empty": tensor, "ones": tensor, "conv2d": conv2d}.items():
        monkeypatch.setattr(torch, name, value)
    answers = {"is_available": True, "device_count": 2, "get_device_capability": (8, 0), "set_device": None}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, mock.Mock(return_value=answer))
    return working


def test_auto_takes_a_gpu_only_if_a_kernel_runs_on_it(gpus, caplog):
    assert Hardware().device.type == "cpu" and usable_gpus() == []
    assert NO_KERNEL in caplog.text and "the CPU is used" in caplog.text
    with pytest.raises(DgsegError, match=rf"'cuda' is not available here \({NO_KERNEL}\). Pass --device cpu"):
        Hardware("cuda")
    gpus.add(1)
    assert usable_gpus() == ["cuda:1"]
    gpus.add(0)
    assert str(Hardware()) == "cuda:0 in bfloat16"


@pytest.mark.parametrize(
    ("working", "rank", "backend"), [((), 1, "gloo"), ((), 3, "gloo"), ((1,), 1, "cpu:gloo,cuda:nccl")]
)
def test_each_process_tries_its_own_gpu(working, rank, backend, gpus, monkeypatch):
    gpus.update(working)
    monkeypatch.setenv("LOCAL_RANK", str(rank))
    with mock.patch("torch.distributed.init_process_group") as join:
        join_processes()
    assert join.call_args.args == (backend,)


def test_processes_do_not_train_on_a_mixture_of_gpus_and_cpus(gpus, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setattr("common.engines.processes.from_all", lambda own: [own, True])
    with mock.patch("torch.distributed.init_process_group"), pytest.raises(DgsegError, match="Only some"):
        join_processes()


@pytest.mark.parametrize(
    ("has", "uses", "dtype"),
    [(True, "AVX512", torch.bfloat16), (True, "AVX2", torch.float32), (False, "AVX512", torch.float32)],
)
def test_bfloat16_needs_a_cpu_that_has_it_and_a_torch_that_uses_it(has, uses, dtype, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has})
    monkeypatch.setattr("common.engines.hardware.get_cpu_capability", lambda: uses)
    assert Hardware("cpu").dtype == dtype


@pytest.mark.parametrize(("precision", "is_deterministic"), [("auto", False), ("float32", True)])
def test_a_gpu_tunes_its_convolutions_and_float32_is_not_tf32(precision, is_deterministic, gpus, monkeypatch):
    gpus.add(0)
    cudnn = torch.backends.cudnn
    for name, value in {"benchmark": False, "allow_tf32": True, "deterministic": is_deterministic}.items():
        monkeypatch.setattr(cudnn, name, value)
    Hardware("cpu", precision).place(torch.nn.Identity())
    assert not cudnn.benchmark and cudnn.allow_tf32
    Hardware("cuda", precision).place(mock.Mock(parameters=list))
    assert cudnn.benchmark != is_deterministic and (cudnn.conv.fp32_precision == "tf32") == (precision == "auto")


@pytest.fixture
def fake_gpu():
    """Tensors with a GPU's types and layouts but no values, under autocast, which refuses to start without a GPU."""
    if not torch.backends.cuda.is_built():
        pytest.skip("This build of torch has no CUDA tensors")
    torch.set_autocast_enabled("cuda", True)
    with FakeTensorMode(), torch.no_grad():
        yield
    torch.set_autocast_enabled("cuda", False)


def test_instance_norm_keeps_half_precision_and_channels_last_on_a_gpu(fake_gpu):
    features = torch.empty(2, 32, 128, 96, device="cuda", dtype=torch.float16, memory_format=torch.channels_last)
    with torch.device("cuda"):
        normalised = InstanceNorm(32)(features)
    assert torch.nn.functional.group_norm(features, 32).dtype == torch.float32
    assert (normalised.dtype, normalised.stride()) == (features.dtype, features.stride())


def test_a_gpu_gets_more_images_at_once(fake_gpu):
    batches = {"cpu": [], "cuda": []}

    def network(images):
        batches[images.device.type].append(len(images))
        return images

    for device in batches:
        MirroredInferer(mirror_axes=[0])(torch.empty(16, 2, 256, 256, device=device), network)
    assert batches == {"cpu": [4] * 8, "cuda": [32]}


def test_only_our_own_commands_set_up_the_process(tmp_path):
    script = """
import ctypes, logging, runpy, signal, sys
from pathlib import Path
import monai.bundle, torch

def is_handed_back():
    resident = lambda: int(Path("/proc/self/statm").read_text().split()[1])
    tensor = torch.ones(50_000_000)
    held = resident()
    del tensor
    return held - resident() > 25_000

def state():
    logs = [(log.level, list(log.handlers)) for log in map(logging.getLogger, (None, "common", "ignite"))]
    return sys.excepthook, [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)], logs, is_handed_back()

config, image = sys.argv[1:]
bundle, before = Path(config).parents[1], state()
import common
model = common.load_bundle(bundle)
model.segment(image)
assert model.hardware.dtype == torch.float32
monai.bundle.run("inference", config_file=config, dataset_dir=image, output_dir="out", logging_file=False)
assert state() == before and before[-1], (state(), before)
monai.bundle.load(bundle.name, bundle_dir=bundle.parent)
assert sys.excepthook is before[0] and is_handed_back()

sys.argv[1:] = ["run", "inference", "--config_file", config, "--dataset_dir", image, "--output_dir", "out"]
runpy.run_module("monai.bundle", run_name="__main__", alter_sys=True)
assert sys.excepthook is not before[0] and not is_handed_back()
"""
    limited = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
    result = shell([sys.executable, "-c", script, config(STORED, "inference"), IMAGE], tmp_path, env=limited)
    assert result.returncode == 0, result.stderr
