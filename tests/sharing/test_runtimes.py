import json
import runpy
import shutil
import sys

import monai.bundle
import pytest
import torch
from monai.bundle import ConfigParser

import common
from common.methods import DCAC
from common.store.resolver import literal
from tests.sharing.builders import STORED, contents, dgseg, edit, exported, small_bundle
from tests.support import BUNDLES, ROOT, config

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


def architectures():
    """Each recipe's backbone under its own method, DCAC and SRW, once for all that differ only in channels."""
    found = {}
    for bundle in BUNDLES:
        for recipes in (["train"], ["train", "paper"]):
            network = literal(
                ConfigParser(ConfigParser.load_config_files([config(bundle, name) for name in recipes])), "network_def"
            )
            layout = {key: value for key, value in network["backbone"].items() if "channels" not in key}
            for method in (network["method"], "dcac", "srw"):
                options = network["options"] if method == network["method"] else {}
                found.setdefault(
                    json.dumps([method, layout], sort_keys=True),
                    pytest.param(
                        bundle, network | {"method": method, "options": options}, id=f"{bundle}-{recipes[-1]}-{method}"
                    ),
                )
    return list(found.values())


def as_if_trained(definition):
    """timm starts each residual branch at zero, where a fault in it would not show."""
    torch.manual_seed(0)
    network = ConfigParser({"network_def": definition}).get_parsed_content("network_def").eval()
    for tensor in network.state_dict().values():
        if tensor.dim() == 1 and tensor.is_floating_point():
            tensor += 0.2 * torch.rand_like(tensor)
    return network


def onnx_model(path):
    import onnxruntime  # Only after `common`, which turns its telemetry off.

    session = onnxruntime.InferenceSession(path)
    return lambda image: torch.from_numpy(session.run(["pred"], {"image": image.numpy()})[0])


@torch.no_grad()
def assert_same_logits(models, network, shapes):
    for batch, *size in shapes:
        image = torch.randn(batch, network.backbone.in_channels, *size)
        expected = network(image)
        assert expected.flatten(2).std(dim=2).max() > 5e-3 * expected.abs().max()  # Not a flat output.
        for model in models:
            torch.testing.assert_close(model(image), expected, rtol=0, atol=5e-4 * expected.abs().max().item())


@pytest.mark.parametrize(("bundle", "definition"), architectures())
def test_both_runtimes_give_the_networks_logits_at_other_sizes(bundle, definition, tmp_path):
    network = as_if_trained(definition)
    # An instance norm needs a few values in the coarsest features.
    long = 2 ** (len(definition["backbone"].get("channels", range(5))) + 1)
    short = 32 if "encoder" in definition["backbone"] else 8
    depth = [4] * (network.backbone.spatial_dims - 2)
    root = tmp_path / "bundle"
    shutil.copytree(ROOT / "bundles" / bundle / "configs", root / "configs")
    edit(root, "inference", network_def=definition)
    edit(root, "metadata", network_data_format={"inputs": {"image": {"spatial_shape": [*depth, short, long]}}})
    (root / "models").mkdir()
    torch.save(network.state_dict(), root / "models" / "model.pt")
    models = [
        torch.jit.load(exported(root, tmp_path / "ts", "torchscript") / "models" / "model.ts"),
        onnx_model(exported(root, tmp_path / "onnx", "onnx") / "models" / "model.onnx"),
    ]
    side = max(long // 2, 64) + 1
    assert_same_logits(
        models, network, [(1, *[2] * len(depth), side, side), (3, *[5] * len(depth), long + 7, short + 3)]
    )
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize(("kind", "name"), [("torchscript", "model.ts"), ("onnx", "model.onnx")])
def test_the_bundle_lies_beside_the_network(kind, name, tmp_path):
    root = small_bundle(tmp_path / "bundle")
    before = contents(root)
    written = contents(exported(root, tmp_path / "out", kind))
    assert written.pop(f"models/{name}")
    assert before == contents(root)
    assert {name: written[name] for name in before} == before
    assert written.keys() - before.keys() == {"LICENSE", "LICENSE.code", "README.md", "docs/README.md"}


def test_monais_own_command_exports_and_its_loader_reads_the_result(tmp_path, monkeypatch):
    small_bundle(tmp_path / "bundle")
    monkeypatch.chdir(tmp_path)
    command = "ckpt_export --bundle_root bundle --config_file bundle/configs/inference.json"
    monkeypatch.setattr(sys, "argv", ["monai.bundle", *command.split()])
    runpy.run_module("monai.bundle", run_name="__main__")
    model, metadata, configs = monai.bundle.load(
        "bundle", bundle_dir=".", load_ts_module=True, config_files=["inference.json"], device="cpu"
    )
    assert metadata["name"] == "prostate_mri"
    assert "preprocessing" in json.loads(configs["inference.json"])
    assert_same_logits([model], common.load_bundle(STORED, "cpu").network.eval(), [(1, 64, 64), (2, 45, 70)])


def test_an_export_that_is_right_at_one_size_only_is_not_written(tmp_path, monkeypatch, capsys):
    forward = DCAC.forward
    # Tracing keeps the Python number that it saw.
    monkeypatch.setattr(DCAC, "forward", lambda self, image: forward(self, image) * int(image.shape[-1]))
    assert dgseg("export", STORED, "-o", tmp_path / "out", "--format", "onnx") == 1
    assert "not close" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_onnx_without_its_extra_says_what_to_install(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert dgseg("export", STORED, "-o", tmp_path / "out", "--format", "onnx") == 1
    assert "needs onnxruntime. Install dgseg's onnx extra" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_a_file_name_is_not_taken_for_the_folder(tmp_path, capsys):
    assert dgseg("export", STORED, "-o", tmp_path / "model.onnx", "--format", "onnx") == 1
    assert "is a folder" in capsys.readouterr().err
