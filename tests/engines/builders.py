"""A trainer whose steps take milliseconds."""

import numpy as np
import pytest
import torch
from ignite.engine import Events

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
    method, max_steps=6, sites="aaaabc", batch_size=3, handlers=(), smallest_batch=1, device="cpu", **options
):
    torch.manual_seed(0)
    dataset = CaseCache([{"site": site, "seed": seed} for seed, site in enumerate(sites)], picture)
    backbone = UNet(2, 3, [4, 6, 8, 8], norm="batch")
    backbone.smallest_batch = smallest_batch
    return Trainer(
        build_network(method, backbone, 2, len(dataset.sites), options),
        PatchSampler(dataset, batch_size, [18, 24], balance_sites=False),
        augmentation=lambda batch: batch,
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
