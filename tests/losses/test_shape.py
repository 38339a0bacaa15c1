import itertools
import math

import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.testing import assert_close

from common.losses import compactness, nt_xent, outline_embeddings, semi_hard_triplet


def soft_ellipse(rows, columns):
    row, column = torch.meshgrid(torch.arange(150.0) - 70, torch.arange(220.0) - 115, indexing="ij")
    return (20 * (1 - torch.hypot(row / rows, column / columns))).sigmoid()[None]


@pytest.mark.parametrize(("a", "b"), [(40, 40), (25, 75)])
def test_compactness_of_an_ellipse_follows_ramanujans_perimeter(a, b):
    perimeter = math.pi * (3 * (a + b) - math.sqrt((3 * a + b) * (a + 3 * b)))
    expected = perimeter**2 / (4 * math.pi * math.pi * a * b)
    assert compactness(soft_ellipse(a, b)).item() == pytest.approx(expected, rel=0.03)


def test_an_empty_plane_has_no_compactness_and_a_finite_gradient():
    empty = torch.zeros(1, 2, 9, 14, requires_grad=True)
    loss = compactness(empty)
    assert loss.item() == pytest.approx(0, abs=1e-9)
    assert torch.autograd.grad(loss, empty)[0].isfinite().all()


@pytest.mark.parametrize("shape", [(20, 32), (2, 20, 32)])
def test_embeddings_are_means_over_scipys_contour_and_band(shape):
    torch.manual_seed(0)
    masks = torch.zeros(2, 1, *shape, dtype=torch.bool)
    masks[0, ..., :9, 7:19] = True
    fine, coarse = torch.randn(2, 3, *shape), torch.randn(2, 2, *shape[:-2], 10, 16)
    embeddings, present = outline_embeddings([fine, coarse], masks)

    plane = masks[0].flatten(0, -3)[0].numpy()
    contour = plane & ~ndimage.binary_erosion(plane, border_value=1)
    band = ndimage.binary_dilation(plane, iterations=5) & ~plane
    features = np.concatenate([fine[0].numpy(), coarse[0].numpy().repeat(2, -1).repeat(2, -2)])
    expected = [features[..., region].reshape(5, -1).mean(axis=1) for region in (contour, band)]
    assert embeddings[0, 0].numpy() == pytest.approx(np.stack(expected), abs=1e-5)
    assert present[:, 0].tolist() == [[True, True], [False, False]]


def triplet_by_hand(anchor, positive, negatives):
    apart, *others = ((anchor - point).square().sum() for point in (positive, *negatives))
    return (10 + apart - min([other for other in others if other > apart], default=max(others))).relu()


def nt_xent_by_hand(anchor, positive, negatives):
    scores = torch.stack([torch.cosine_similarity(anchor, point, dim=0) for point in (positive, *negatives)])
    return -(scores / 0.05).log_softmax(dim=0)[0]


@pytest.mark.parametrize(("loss", "by_hand"), [(semi_hard_triplet, triplet_by_hand), (nt_xent, nt_xent_by_hand)])
def test_metric_losses_equal_a_loop_over_the_pairs_that_are_present(loss, by_hand):
    torch.manual_seed(0)
    embeddings = (2 * torch.randn(5, 2, 4)).requires_grad_()
    present = torch.tensor([True, True, False, True, True])[:, None].expand(5, 2)
    kept = embeddings[[0, 1, 3, 4]]
    pairs = itertools.product(itertools.permutations(range(4), 2), (0, 1))
    expected = torch.stack([by_hand(kept[i, kind], kept[j, kind], kept[:, 1 - kind]) for (i, j), kind in pairs])
    assert_close(loss(embeddings, present), expected.mean())

    nothing = loss(0 * embeddings, torch.zeros_like(present))
    assert nothing == 0
    assert not torch.autograd.grad(nothing, embeddings)[0].any()
