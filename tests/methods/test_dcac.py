import pytest
import torch
from torch.testing import assert_close

from common.methods import DCAC
from common.networks import Controller, UNet
from common.networks.recording import recording
from tests.methods.builders import loss_terms, small_batch, small_network
from tests.networks.builders import parameter_count


def reached(module):
    return any(parameter.grad is not None and parameter.grad.any() for parameter in module.parameters())


def test_the_papers_prostate_network_has_30_million_parameters():
    with torch.device("meta"):
        network = DCAC(UNet(2, 1, [32, 64, 128, 256, 480, 480, 480]), num_classes=2, num_sites=5)
    assert parameter_count(network) == pytest.approx(30.0e6, rel=0.01)
    assert network.domain_predictor.classifier.in_features == 1920
    assert len(network.heads) == 6


@pytest.mark.parametrize(("sites", "classes", "domain", "content"), [(5, 2, 110, 242), (3, 3, 90, 210), (3, 2, 42, 98)])
def test_controller_sizes(sites, classes, domain, content):
    network = DCAC(UNet(2, 1, [4, 7]), classes, sites)
    assert network.domain_controller.linear.weight.shape == (domain, sites)
    assert network.content_controller.linear.weight.shape == (content, 7)


@pytest.mark.parametrize(
    ("term", "parts"),
    [
        ("domain", {"domain_predictor"}),
        ("segmentation", {"backbone", "domain_controller", "content_controller", "heads"}),
    ],
)
def test_each_loss_reaches_only_its_own_parts(term, parts):
    network = small_network("dcac")
    loss_terms(network, small_batch())[term].backward()
    assert {name for name, part in network.named_children() if reached(part)} == parts


def test_gradients_reach_the_encoder_through_the_content_controller(monkeypatch):
    network = small_network("dcac")
    decode = network.backbone.decode
    monkeypatch.setattr(network.backbone, "decode", lambda encoded: [one.detach() for one in decode(encoded)])
    loss_terms(network, small_batch())["segmentation"].backward()
    assert reached(network.backbone.stages[0])
    assert not reached(network.backbone.up_stages)


def test_training_uses_the_true_site_and_inference_the_softmax():
    network, batch = small_network("dcac"), small_batch() | {"site": torch.tensor([2, 0, 2])}
    belief = torch.tensor([0.5, 0.3, 0.2])
    network.domain_predictor.classifier.load_state_dict({"weight": torch.zeros(3, 26), "bias": belief.log()})
    with recording(network, Controller) as seen:
        terms = loss_terms(network, batch)
        assert seen[network.domain_controller][0].tolist() == [[0, 0, 1], [1, 0, 0], [0, 0, 1]]
        network.eval()(batch["image"])
        assert_close(seen[network.domain_controller][0], belief.expand(3, 3))
    assert_close(terms["domain"], -torch.tensor(0.2 * 0.5 * 0.2).log() / 3)


def test_one_site_has_no_domain_loss_and_says_so():
    network = small_network("dcac", num_sites=1)
    assert loss_terms(network, small_batch(num_sites=1))["domain"] == 0
    assert "one source site" in network.notice()
    assert small_network("dcac", num_sites=2).notice() is None
