"""A trainer whose steps take milliseconds, and a stand-in network with images that show where a mask lands."""

import nibabel as nib
import numpy as np
import pytest
import torch
from ignite.engine import Events
from scipy.spatial.transform import Rotation

from common.data import CaseCache, PatchSampler
from common.engines import Hardware, PolynomialDecay, Trainer
from common.losses import SegmentationLoss
from common.methods import build_network
from common.networks import UNet


def picture(case):
    label = np.zeros((1, 20, 28), np.uint8)
    label[0, 4:11, 9:20] = 1
    return {"image": 0.5 * label + 0.5 * np.random.default_rng(case["seed"]).random((3, 20, 28)), "label": label}


def small_trainer(
    method,
    max_steps=6,
    sites="aaaabc",
    batch_size=3,
    handlers=(),
    smallest_batch=1,
    device="cpu",
    backbone=None,
    augmentation=lambda batch: batch,
    **options,
):
    torch.manual_seed(0)
    dataset = CaseCache([{"site": site, "seed": seed} for seed, site in enumerate(sites)], picture)
    backbone = backbone or UNet(2, 3, [4, 6, 8, 8], norm="batch")
    backbone.smallest_batch = smallest_batch
    return Trainer(
        build_network(method, backbone, 2, len(dataset.sites), options, as_published=False),
        PatchSampler(dataset, batch_size, [18, 24], balance_sites=False),
        augmentation=augmentation,
        loss_function=SegmentationLoss(),
        optimizer=lambda groups: torch.optim.AdamW(groups, 0.01, fused=device == "cpu"),
        schedule=PolynomialDecay(),
        max_steps=max_steps,
        hardware=Hardware(device),
        train_handlers=handlers,
    )


def stopped_after(trainer, step):
    def interrupt():
        raise KeyboardInterrupt

    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=step), interrupt)
    with pytest.raises(KeyboardInterrupt):
        trainer.run()
    return trainer.snapshot()


class Threshold(torch.nn.Module):
    def __init__(self, level):
        super().__init__()
        self.level = level

    def forward(self, image):
        lead = 4 * (image[:, image.shape[1] // 2, None].float() - self.level)
        return torch.cat([-lead, lead], dim=1)


def corner_piece(shape):
    """An L that no flip or swap of axes maps to itself."""
    piece = np.zeros(shape, bool)
    for box in (((0.1, 0.6), (0.15, 0.4), (0.2, 0.7)), ((0.1, 0.3), (0.15, 0.8), (0.2, 0.5))):
        piece[tuple(slice(int(low * n), int(high * n)) for (low, high), n in zip(box, shape, strict=False))] = True
    return piece


def volume(bundle, seed):
    random = np.random.default_rng(seed)
    piece = corner_piece(random.integers((40, 50, 14), (49, 60, 20)))
    affine = np.diag([*random.uniform(2.2, 2.8, 2), random.uniform(4.8, 6), 1])
    affine[:3] = Rotation.from_rotvec(random.uniform(-0.25, 0.25, 3)).as_matrix() @ affine[:3]
    affine[:3, 3] = random.uniform(-100, 100, 3)
    low, high = (-1000, 0) if bundle == "covid19_ct" else (20, 400)
    return nib.Nifti1Image(np.where(piece, high, low).astype(np.float32), affine), piece
