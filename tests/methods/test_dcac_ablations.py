import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from common.errors import DgsegError
from common.losses import SegmentationLoss
from common.methods import build_network
from common.networks import Controller, DCACHead, UNet
from common.networks.recording import recording
from tests.methods.builders import OneBatchTraining, loss_terms, small_batch, small_network
from tests.networks.builders import standardise


def chain(features, flat, widths):
    """One sample's dynamic layers, from its controller's flat output."""
    shapes = list(zip(widths[1:], widths, strict=False))
    parts = flat.split([outputs * inputs for outputs, inputs in shapes] + widths[1:])
    for layer, shape in enumerate(shapes):
        features = functional.leaky_relu(standardise(features, 1)) if layer else features
        features = functional.conv2d(features, parts[layer].view(*shape, 1, 1), parts[len(shapes) + layer])
    return features


class ByHand:
    """The parts of a network of three sites and two classes, on one image."""

    def __init__(self, network, image):
        self.network, encoded, head = network, network.backbone.encode(image), network.heads[0]
        self.hidden = functional.leaky_relu(head.norm(head.project(network.backbone.decode(encoded)[0])))
        self.last, self.all = encoded[-1][0].mean((1, 2)), torch.cat([stage[0].mean((1, 2)) for stage in encoded])
        self.classify = head.classifier

    def code(self, means):
        return self.network.domain_predictor.classifier(means).softmax(dim=0)

    def dac(self, features, means, sign=-1):
        residual = chain(features, self.network.domain_controller.linear(self.code(means)), [6, 6])
        return functional.leaky_relu(features + sign * standardise(residual, 1))

    def cac(self, features, code, outputs=2):
        return chain(features, self.network.content_controller.linear(code), [6, 6, 6, outputs])


FORMULAS = {
    "dcac": lambda p: p.cac(p.dac(p.hidden, p.all), p.last),
    "dcac-no-dac": lambda p: p.cac(p.hidden, p.last),
    "dcac-no-cac": lambda p: p.classify(p.dac(p.hidden, p.all)),
    "d-cac": lambda p: p.cac(p.hidden, torch.cat([p.code(p.all), p.last])),
    "cdac": lambda p: p.classify(p.dac(p.cac(p.hidden, p.last, 6), p.all)),
    "dcac-plus": lambda p: p.cac(p.dac(p.hidden, p.all, sign=1), p.last),
    "dcac-m": lambda p: p.cac(p.dac(p.hidden, p.all), p.all),
    "dcac-single-scale": lambda p: p.cac(p.dac(p.hidden, p.last), p.last),
}


@pytest.mark.parametrize("method", FORMULAS)
def test_the_logits_follow_the_ablations_formula(method):
    network, image = small_network(method).double().eval(), small_batch()["image"][:1].double()
    assert_close(network(image), FORMULAS[method](ByHand(network, image)).float())


def test_without_dac_there_is_no_domain_loss_or_code():
    network, batch = small_network("dcac-no-dac"), small_batch()
    assert list(loss_terms(network, batch)) == ["segmentation"]
    assert network.domain_code(network.backbone.encode(batch["image"])) is None


@pytest.mark.parametrize("method", ["dcac", "dcac-ng"])
def test_only_without_truncation_does_the_domain_loss_reach_the_encoder(method):
    network = small_network(method)
    loss_terms(network, small_batch())["domain"].backward()
    assert (network.backbone.stages[0][0].weight.grad is not None) == (method == "dcac-ng")


@pytest.mark.parametrize("scales", range(1, 6))
def test_heads_on_the_finest_scales_share_the_whole_loss(scales):
    network = build_network(f"dcac-scales-{scales}", UNet(2, 3, [4] * 6), 2, 3)
    batch = small_batch(size=(33, 50))
    with recording(network, DCACHead) as seen:
        loss = loss_terms(network, batch)["segmentation"]
    assert [logits.shape[2] for _, logits in seen.values()] == [33, 17, 9, 5, 3][:scales]
    each = [SegmentationLoss()(logits, batch["label"]) for _, logits in seen.values()]
    weights = [16, 8, 4, 2, 1][:scales]
    assert_close(loss, sum(weight * term for weight, term in zip(weights, each, strict=True)) / sum(weights))


def test_shuffled_kernels_train_as_dcac_and_are_never_the_images_own_at_test_time():
    batch, (image, other) = small_batch(), torch.rand(2, 2, 3, 19, 26)
    networks = []
    for method in ("dcac", "dcac-shuffled"):
        torch.manual_seed(0)
        networks.append(small_network(method))
        OneBatchTraining(networks[-1], batch).step()
    dcac, shuffled = (network.eval() for network in networks)

    with shuffled.scoring(None):
        assert torch.equal(shuffled(image), dcac(image))
    with shuffled.scoring(lambda: shuffled(other)), recording(shuffled, Controller) as seen:
        shuffled(image)
    assert_close(seen[shuffled.content_controller][0], dcac.backbone.encode(other)[-1].mean((2, 3)))
    assert not any(map(torch.allclose, shuffled(image), dcac(image)))


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("dcac-scales-4", {}, "4 scales.*decoder has 3"),
        ("dcac", {"layout": "both"}, "layout is 'both'.*dac-cac"),
        ("dcac", {"add_residual": "maybe"}, "add_residual is 'maybe'"),
        ("dcac-no-cac", {"shuffle_content": True}, "no content kernels"),
        ("cdac", {"layout": "dac"}, "'cdac' does not take.*layout"),
    ],
)
def test_an_ablation_that_cannot_be_built_is_refused(method, options, message):
    with pytest.raises(DgsegError, match=message):
        small_network(method, **options)
