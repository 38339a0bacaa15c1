"""What every entry of METHODS must do."""

import copy
import io
import math

import pytest
import torch
from torch.testing import assert_close

from common.methods import METHODS
from tests.methods.builders import SMALL_METHODS, OneBatchTraining, small_batch, small_network
from tests.networks.builders import SIZES, both_dims

pytestmark = pytest.mark.parametrize("method", SMALL_METHODS)


def trained(method, dims):
    network, batch = small_network(method, dims), small_batch(dims)
    OneBatchTraining(network, batch).start_phases().step()
    return network.eval(), batch["image"]


@both_dims
def test_logits_have_the_images_odd_size(method, dims):
    logits = small_network(method, dims).eval()(small_batch(dims)["image"][:1])
    assert logits.shape == (1, 2, *SIZES[dims])
    assert logits.isfinite().all()


@both_dims
@pytest.mark.parametrize("fewest_sites", [True, False])
def test_a_step_lowers_a_finite_loss(method, dims, fewest_sites):
    num_sites = METHODS[method].fewest_sites if fewest_sites else 3
    training = OneBatchTraining(small_network(method, dims, num_sites), small_batch(dims, num_sites))
    training.start_phases()
    before, after = (sum(training.step().values()) for _ in range(2))
    assert after < before < math.inf


def test_bfloat16_and_channels_last_give_nearly_the_same_loss(method):
    network, batch = small_network(method), small_batch()
    fast = OneBatchTraining(network, batch, bfloat16=True).start_phases()
    exact = sum(OneBatchTraining(copy.deepcopy(network), batch).step().values())
    network.to(memory_format=torch.channels_last)
    batch["image"] = batch["image"].contiguous(memory_format=torch.channels_last)
    assert sum(fast.step().values()) == pytest.approx(exact, rel=0.05)
    assert all(parameter.isfinite().all() for parameter in network.parameters())


@both_dims
def test_the_state_dict_holds_all_that_training_changed(method, dims):
    network, image = trained(method, dims)
    restored = small_network(method, dims).eval()
    restored.load_state_dict(network.state_dict())
    assert torch.equal(restored(image), network(image))
    batch = small_batch(dims)
    assert OneBatchTraining(restored, batch).step() == OneBatchTraining(network, batch).step()


@both_dims
def test_samples_do_not_affect_each_other_at_inference(method, dims):
    network, image = trained(method, dims)
    assert_close(network.infer(image), torch.cat([network.infer(one) for one in image.split(1)]), atol=1e-3, rtol=1e-3)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_gives_the_same_logits(method):
    network, image = trained(method, 2)
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(network), file)
    assert_close(torch.jit.load(io.BytesIO(file.getvalue()))(image), network(image))
