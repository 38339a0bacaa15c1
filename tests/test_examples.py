"""The examples that the docs give, as they are written."""

import re
import shutil
import sys

import numpy as np
import pytest
import torch
from ignite.engine import Events
from monai.bundle import create_workflow

import common
from common.errors import DgsegError
from tests.support import ROOT, read_csv, shell, train, weights

EXAMPLES = ROOT / "examples"


def example_bundle(data, output, **settings):
    path = str(EXAMPLES / "monai_trainer" / "configs" / "train.json")
    small = {"dataset_dir": str(data), "output_dir": str(output), "size": [32, 32], "epochs": 10}
    return create_workflow(config_file=path, logging_file=False, **small | settings)


@pytest.fixture(autouse=True)
def restored_determinism():
    yield
    torch.use_deterministic_algorithms(False)
    torch.backends.cudnn.deterministic = False


@pytest.mark.parametrize(("method", "terms"), [("dcac", {"domain"}), ("srw", {"causality", "whitening"})])
def test_monai_s_trainer_trains_each_method_in_full(method, terms, phantoms, tmp_path):
    options = {"pairs": 16} if method == "srw" else {}
    workflow = example_bundle(phantoms("polyp"), tmp_path, method=method, **{"network#options": options})
    network, handler, trainer = map(workflow.parser.get_parsed_content, ("network", "method_handler", "trainer"))
    history = []
    trainer.add_event_handler(
        Events.ITERATION_COMPLETED, lambda: history.append({name: term.item() for name, term in handler.terms.items()})
    )
    workflow.run()
    first, last = (
        {name: np.mean([step[name] for step in steps]) for name in history[0]} for steps in (history[:6], history[-6:])
    )
    assert last.keys() == terms | {"segmentation"} and min(last.values()) > 0
    assert last["segmentation"] < 0.8 * first["segmentation"]
    stored = torch.load(tmp_path / "model.pt")
    if method == "srw":
        assert first["whitening"] == 0 and all(block.mask.any() for block in network.whitening_blocks())
        assert sum(name.endswith("mask") for name in stored) == 3
    else:
        assert last["domain"] < first["domain"]


@pytest.mark.parametrize("method", ["dcac", "srw"])
def test_without_the_handler_a_method_is_refused_and_not_half_trained(method, phantoms, tmp_path):
    workflow = example_bundle(phantoms("polyp"), tmp_path, method=method, **{"trainer#train_handlers": []})
    with pytest.raises(RuntimeError) as raised:
        workflow.run()
    assert "common.engines.MethodHandler" in str(raised.value.__cause__)


def test_a_method_of_one_s_own_trains_and_its_bundle_names_the_package(phantoms, tmp_path, monkeypatch):
    data = phantoms("polyp") / "synthetic_a"
    with monkeypatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        mixed = train(
            "polyp",
            data,
            tmp_path / "mixed",
            method="my_methods.MixStyle",
            test_fraction=0.2,
            **{"network_def#options": {"prob": 1}},
        )
        network = common.load_bundle(mixed / "bundle").network
        assert type(network).__name__ == "MixStyle" and network.backbone.stages[0].mixstatistics.prob == 1
        assert torch.jit.script(network)(torch.rand(1, 3, 64, 64)).shape == (1, 2, 64, 64)
    assert read_csv(mixed / "cases.csv")[0]["method"] == "my_methods.MixStyle"
    plain = weights(train("polyp", data, tmp_path / "plain", test_fraction=0.2))
    assert not torch.equal(weights(mixed)["heads.0.weight"], plain["heads.0.weight"])
    monkeypatch.delitem(sys.modules, "my_methods")
    with pytest.raises(DgsegError, match="needs the Python package 'my_methods'"):
        common.load_bundle(mixed / "bundle")


def test_a_method_in_a_bundle_s_scripts_travels_with_it(phantoms, tmp_path):
    source = shutil.copytree(ROOT / "bundles" / "polyp", tmp_path / "source", ignore=shutil.ignore_patterns("models"))
    shutil.copytree(EXAMPLES, source / "scripts")
    folder = train(source, phantoms("polyp") / "synthetic_a", tmp_path / "run", method="scripts.my_methods.MixStyle")
    shutil.rmtree(source)
    script = "import common; print(type(common.load_bundle('bundle').network).__name__)"
    assert shell([sys.executable, "-c", script], folder).stdout.strip() == "MixStyle"


def test_the_docs_example_of_dcac_s_head_runs():
    (code,) = re.findall(r"```python\n(.*?DCACHead.*?)```", (ROOT / "docs" / "monai.md").read_text(), re.DOTALL)
    names = {}
    exec(code, names)
    assert names["logits"].shape == (2, 2, 24, 32)
    names["logits"].square().sum().backward()
    assert all(names[name].linear.weight.grad.any() for name in ("domain_controller", "content_controller"))
