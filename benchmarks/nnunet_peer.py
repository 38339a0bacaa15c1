"""nnU-Net's side of the speed benchmark, run by its own environment's Python.

python benchmarks/nnunet_peer.py steps DATASET CONFIGURATION STEPS
python benchmarks/nnunet_peer.py infer DATASET CONFIGURATION SHAPE...
python benchmarks/nnunet_peer.py train DATASET CONFIGURATION SECONDS
"""

import sys
import time
from statistics import median

import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.run.run_training import get_trainer_from_args
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer


def _step(trainer: nnUNetTrainer) -> float:
    started = time.perf_counter()
    trainer.train_step(next(trainer.dataloader_train))
    return time.perf_counter() - started


def steps(trainer: nnUNetTrainer, count: int) -> float:
    """The median step, after one to warm up."""
    trainer.on_train_start()
    times = [_step(trainer) for _ in range(count + 1)]
    trainer.on_train_end()
    return median(times[1:])


def infer(trainer: nnUNetTrainer, *shape: int) -> float:
    trainer.initialize()
    trainer.set_deep_supervision_enabled(False)
    window = trainer.configuration_manager.patch_size
    predictor = nnUNetPredictor(perform_everything_on_device=False, device=trainer.device, allow_tqdm=False)
    managers = trainer.plans_manager, trainer.configuration_manager
    mirror_axes = tuple(range(len(window)))
    predictor.manual_initialization(trainer.network, *managers, None, trainer.dataset_json, "", mirror_axes)
    with torch.no_grad():
        trainer.network(torch.randn(1, 1, *window))
    started = time.perf_counter()
    predictor.predict_sliding_window_return_logits(torch.randn(1, *shape))
    return time.perf_counter() - started


def train(trainer: nnUNetTrainer, seconds: int) -> int:
    """Its learning rate decays over this time, as it would over a whole run. Returns the steps made."""
    trainer.on_train_start()
    spent, count = 0.0, 0
    while spent < seconds:
        trainer.lr_scheduler.step(trainer.num_epochs * spent / seconds)
        spent, count = spent + _step(trainer), count + 1
    trainer.on_train_end()
    return count


if __name__ == "__main__":
    job, dataset, configuration, *numbers = sys.argv[1:]
    peer = get_trainer_from_args(dataset, configuration, "all", device=torch.device("cpu"))
    result = {"steps": steps, "infer": infer, "train": train}[job](peer, *map(int, numbers))
    print(f"RESULT {result} RESULT")  # Amid nnU-Net's own log.
