import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.distributions import Normal, kl_divergence
from torch.testing import assert_close

from common.methods import METHODS
from common.networks import EdgeVAE
from tests.methods.builders import OneBatchTraining, loss_terms, small_batch, small_network
from tests.networks.builders import both_dims


def correlations(first, second):
    return np.array(
        [np.corrcoef(a.numpy().ravel(), b.numpy().ravel())[0, 1] for a, b in zip(first, second, strict=True)]
    )


def test_it_alone_adapts_at_test_time():
    assert [name for name, kind in METHODS.items() if kind.adapts_at_test_time] == ["endouda"]


def test_the_edges_are_scipys_sobel():
    image = torch.rand(1, 3, 9, 14)
    expected = [ndimage.sobel(channel, axis, mode="nearest") / 4 for channel in image[0].numpy() for axis in (1, 0)]
    assert EdgeVAE(3).edges(image)[0].numpy() == pytest.approx(np.stack(expected), abs=1e-5)


def test_the_vae_learns_from_its_own_losses_alone():
    network, batch = small_network("endouda"), small_batch()
    terms = loss_terms(network, batch)
    mean, log_variance = network.vae.encode(batch["image"])
    divergence = kl_divergence(Normal(mean, (log_variance / 2).exp()), Normal(0, 1)).sum()
    assert_close(10 * batch["image"].numel() * terms["divergence"], divergence, atol=0, rtol=1e-3)
    terms["segmentation"].backward()
    assert all(parameter.grad is None for parameter in network.vae.parameters())
    training = OneBatchTraining(network, batch)
    errors = [training.step()["reconstruction"] for _ in range(15)]
    assert errors[-1] < errors[0] / 2


@both_dims
def test_the_search_brings_the_drawing_closer_and_the_drawing_is_what_is_segmented(dims):
    network, image = small_network("endouda", dims).eval(), small_batch(dims)["image"]
    before = {key: tensor.clone() for key, tensor in network.state_dict().items()}
    with torch.no_grad():
        redrawn, logits = network.redraw(image), network.infer(image)
        assert torch.equal(logits, network(redrawn))
        assert not torch.allclose(logits, network(image), atol=0.01)
        network.search_steps = 0
        assert (correlations(redrawn, image) > correlations(network.redraw(image), image) + 0.05).all()
    assert_close(network.state_dict(), before, atol=0, rtol=0)
    assert all(parameter.grad is None for parameter in network.parameters())


def test_a_blank_image_is_redrawn_under_autocast():
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        assert small_network("endouda").eval().infer(torch.zeros(1, 3, 19, 26)).isfinite().all()
