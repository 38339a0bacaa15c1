import re

import pytest
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

from common.errors import DgsegError
from common.losses import SegmentationLoss
from common.methods import METHODS, build_network
from common.networks import UNet
from tests.methods.builders import loss_terms, small_batch, small_network


class Calls(TorchFunctionMode):
    """Collects the names of the torch functions that run, and the tensors that they are given."""

    def __init__(self):
        super().__init__()
        self.names, self.arguments = set(), []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.names.add(function.__name__)
        self.arguments += args
        return function(*args, **(kwargs or {}))

    def used(self, module):
        return any(argument is parameter for parameter in module.parameters() for argument in self.arguments)


def with_auxiliary_head(method):
    backbone = UNet(2, 3, [4, 6, 8, 10])
    backbone.auxiliary_weight = 0.4
    return build_network(method, backbone, 2, 3).eval()


@pytest.mark.parametrize("method", ["dcac", "robustnet", "srw"])
def test_inference_computes_nothing_that_only_the_losses_need(method):
    network, batch = with_auxiliary_head(method), small_batch()

    def extras(calls):
        modules = {"auxiliary": network.auxiliary, "coarse": network.heads[1:]}
        return {name for name, module in modules.items() if calls.used(module)} | (calls.names & {"bmm", "log_softmax"})

    with Calls() as training:
        loss_terms(network, batch)
    with Calls() as inference:
        network(batch["image"])
    assert extras(training) == {"auxiliary", "coarse", "log_softmax"} | ({"bmm"} if method != "dcac" else set())
    assert not extras(inference)


def test_the_auxiliary_head_reads_the_last_stage_but_one():
    network, batch = with_auxiliary_head("deepall"), small_batch()
    logits = network.auxiliary(network.backbone.encode(batch["image"])[2])
    logits = functional.interpolate(logits, batch["label"].shape[2:], mode="bilinear")
    assert_close(loss_terms(network, batch)["auxiliary"], 0.4 * SegmentationLoss()(logits, batch["label"]))


def test_a_method_leaves_the_given_backbone_alone_and_knows_its_own_blocks_are_new():
    backbone = UNet(2, 3, [4, 6, 8, 10])
    keys = list(backbone.state_dict())
    assert build_network("srw", backbone, 2, 1).pretrained_parameters == []
    backbone.is_pretrained = True
    network = build_network("srw", backbone, 2, 1)
    assert list(backbone.state_dict()) == keys
    assert_close(network.pretrained_parameters, list(backbone.stages.parameters()))
    assert set(network.pretrained_parameters) < set(network.backbone.stages.parameters())


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("dacc", {}, f"no method called 'dacc'.*{re.escape(', '.join(METHODS))}"),
        ("dcac", {"warm_up": 0.1}, "'dcac' does not take.*warm_up"),
        ("srw", {"warmup": 0.1}, "'srw' does not take.*warmup"),
        ("srw", {"warm_up": 5}, "warm_up is 5.*fraction"),
        ("srw", {"warm_up": -0.1}, "warm_up is -0.1.*fraction"),
        ("srw", {"clusters": 1}, "clusters is 1"),
        ("srw", {"pairs": 0}, "pairs is 0"),
        ("robustnet", {"estimates": 0}, "estimates is 0"),
        ("srw", {"isw_stages": [1, 4]}, r"stages \[1, 4\].*ends at stage 3"),
        ("srw", {"snr_stages": []}, "snr_stages is empty"),
        ("snr", {"snr_stages": [-1]}, "A stage in snr_stages is -1"),
        ("bigaug", {"prob": 2}, "prob is 2"),
        ("saml", {"virtual_rate": -1}, "virtual_rate is -1"),
        ("feddg", {"rounds": 0}, "rounds is 0"),
        ("feddg", {"half_width": 0.5}, "half_width is 0.5"),
        ("dofe", {"pretraining": "half"}, "pretraining is 'half'"),
        ("endouda", {"search_steps": 1.5}, "search_steps is 1.5"),
    ],
)
def test_unknown_methods_and_bad_options_are_refused(method, options, message):
    with pytest.raises(DgsegError, match=message):
        small_network(method, **options)


def test_a_backbone_too_shallow_for_the_method_is_refused():
    with pytest.raises(DgsegError, match=r"stages \[0, 1, 2\].*ends at stage 1"):
        build_network("srw", UNet(2, 1, [2, 2]), 2, 1, as_published=False)


def test_encoder_weights_none_means_random_weights():
    backbone = UNet(2, 1, [2, 2])
    network = build_network("deepall", backbone, 2, 1, encoder_weights="none")
    assert torch.equal(network.backbone.stages[0][0].weight, backbone.stages[0][0].weight)
