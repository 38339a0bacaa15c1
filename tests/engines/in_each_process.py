"""Run by torchrun. Trains with every method and every bundle, and leaves what each process saw in FOLDER."""

import sys
from pathlib import Path

import torch

from common.engines import Checkpoints, Evaluator, Trainer, Validator, join_processes, leave_processes, processes
from common.methods import ABLATIONS, METHODS
from tests.engines.builders import small_trainer, stopped_after
from tests.support import BUNDLES, train

DISTINCT_METHODS = [*(name for name in METHODS if name not in ABLATIONS), "dcac-shuffled"]
OPTIONS = {"feddg": {"rounds": 2}, "srw": {"pairs": 3}, "robustnet": {"pairs": 3}, "dcac+srw": {"pairs": 3}}


def method_run(method, folder):
    def trainer(*handlers):
        return small_trainer(method, handlers=handlers, **OPTIONS.get(method, {}))

    whole = trainer()
    whole.run()
    # A folder of its own stands for each machine's disk.
    path = folder / f"machine{processes.rank()}" / f"{method}.pt"
    stopped_after(trainer(Checkpoints(path, seconds=0)), 4)
    resumed = trainer(Checkpoints(path, seconds=0))
    resumed_from = resumed.state.iteration
    resumed.run()
    return {
        "batch": whole.batch(0)["image"],
        "whole": whole.network.state_dict(),
        "resumed": resumed.network.state_dict(),
        "resumed_from": resumed_from,
    }


def first_gradients():
    """This process's own gradient, and the one that the optimiser got."""
    trainer, seen = small_trainer("deepall"), {}
    weight = trainer.network.heads[0].weight
    weight.register_hook(lambda gradient: seen.setdefault("own", gradient.clone()))
    trainer.optimizers[0].register_step_pre_hook(lambda *_: seen.update(used=weight.grad.clone()))
    trainer.network.train_step(trainer.batch(0), trainer)
    return seen


def bundle_run(bundle, data, folder):
    seen, originals = {"scored": []}, (Trainer.check_weights, Validator.conclude, Validator.process, Evaluator.process)

    def check_weights(self):
        seen["weights"] = {name: tensor.clone() for name, tensor in self.network.state_dict().items()}
        originals[0](self)

    def conclude(self):
        originals[1](self)
        seen["counted"] = [(row["site"], row["case"], row["structure"]) for row in self.rows]
        seen["dice"] = self.state.metrics["validation_dice"]

    def process(self, case):
        rows = originals[2 if isinstance(self, Validator) else 3](self, case)
        seen["scored"] += [(case["site"], case["case"])] if rows else []
        return rows

    Trainer.check_weights, Validator.conclude = check_weights, conclude
    Validator.process = Evaluator.process = process
    output = folder / f"machine{processes.rank()}" / bundle
    settings = {"holdout": "synthetic_d", "validation_fraction": 0.1, "max_steps": 2, "finalize": []}
    train(bundle, data, output, "multi_gpu_train", **settings, **{"bundle_writer#calibrator": None})
    Trainer.check_weights, Validator.conclude, Validator.process, Evaluator.process = originals
    return seen


def main(folder, *data_sets):
    join_processes("cpu")
    results = {method: method_run(method, folder) for method in DISTINCT_METHODS} | {"gradients": first_gradients()}
    results |= {bundle: bundle_run(bundle, data, folder) for bundle, data in zip(BUNDLES, data_sets, strict=True)}
    torch.save(results, folder / f"{processes.rank()}.pt")
    leave_processes()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
