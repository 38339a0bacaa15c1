"""What the trainer and the evaluator do for methods: phases, saved state, sampling needs and refusals."""

import itertools
from types import SimpleNamespace

import pytest
import torch
from ignite.engine import Events

import common
from common.engines import Checkpoints, Predictor
from common.engines.prediction.scoring import partner
from common.engines.training.trainer import phase_starts
from common.errors import DgsegError
from common.networks import DeepLabV3Plus
from tests.engines.builders import small_trainer, stopped_after
from tests.support import read_csv, same_tensors, train


@pytest.mark.parametrize(
    ("method", "step", "options"),
    [
        ("bigaug", 3, {}),
        ("saml", 3, {}),
        ("feddg", 3, {"rounds": 2}),
        ("feddg", 4, {"rounds": 2}),
        ("dofe", 2, {}),
        ("dofe", 3, {}),
        ("endouda", 3, {}),
        ("dcac-shuffled", 3, {}),
    ],
)
def test_a_method_resumes_exactly(method, step, options, tmp_path):
    def checkpointed():
        return small_trainer(method, handlers=[Checkpoints(tmp_path / "checkpoint.pt", seconds=0)], **options)

    whole = small_trainer(method, **options)
    whole.run()
    stopped_after(checkpointed(), step)
    resumed = checkpointed()
    assert resumed.state.iteration == step
    resumed.run()
    assert same_tensors(resumed.network.state_dict(), whole.network.state_dict())
    assert resumed.snapshot()["phases"] == (["embedding"] if method == "dofe" else [])


@pytest.mark.parametrize(
    ("fractions", "max_steps", "starts"),
    [([0.1], 300, [30]), ([0.1], 4, [1]), ([1.0], 4, [3]), ([0.0, 0.01], 9, [1, 2]), ([0.9, 0.95], 4, [2, 3])],
)
def test_every_phase_gets_a_step(fractions, max_steps, starts):
    assert list(phase_starts(dict(zip("ab", fractions, strict=False)), max_steps).values()) == starts


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("dofe", {"max_steps": 1}, "2 phases.*--max_steps of 2"),
        ("srw", {"max_steps": 1}, "2 phases.*--max_steps of 2"),
        *((method, {"sites": "aa"}, "2 or more source sites") for method in ("saml", "feddg", "dofe")),
        *((method, {"batch_size": 1}, "--batch_size of 2") for method in ("saml", "feddg", "dofe")),
        ("feddg", {"batch_size": 5, "smallest_batch": 2}, "--batch_size of 6"),
    ],
)
def test_a_run_that_cannot_be_the_method_is_refused_before_a_step(method, settings, message):
    trainer = small_trainer(method, **settings)
    with pytest.raises(DgsegError, match=message):
        trainer.run()
    assert trainer.state.iteration == 0


def test_a_phase_that_never_began_is_an_error():
    cut_short = small_trainer("dofe")
    cut_short.add_event_handler(Events.ITERATION_COMPLETED(once=1), cut_short.terminate)
    with pytest.raises(DgsegError, match=r"embedding phase.*never began"):
        cut_short.run()
    past_it = small_trainer("dofe")
    past_it.restore(cut_short.snapshot() | {"step": 4})
    with pytest.raises(DgsegError, match=r"embedding phase.*never began"):
        past_it.run()
    assert past_it.state.iteration == 4


def test_seconds_count_the_steps_alone_over_resumptions(monkeypatch):
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr("common.engines.training.trainer.time", clock)

    def clocked():
        trainer = small_trainer("deepall")
        trainer.network.backbone.stages[0].register_forward_hook(lambda *_: setattr(clock, "now", clock.now + 1))
        trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: setattr(clock, "now", clock.now + 100))
        return trainer

    resumed = clocked()
    resumed.restore(stopped_after(clocked(), 2))
    resumed.run()
    assert resumed.snapshot()["seconds"] == 6


def test_methods_get_the_same_samples_unless_they_need_balanced_sites():
    plain, augmented, balanced = (small_trainer(method).batch(0) for method in ("deepall", "bigaug", "saml"))
    assert torch.equal(augmented["site"], plain["site"])
    assert (augmented["image"] - plain["image"]).abs().mean() > 0.02
    assert 0 <= augmented["image"].min() < augmented["image"].max() <= 1
    assert sorted(balanced["site"].tolist()) == [0, 1, 2] != sorted(plain["site"].tolist())


def test_the_virtual_step_sees_gradients_without_float16s_scale():
    trainers = [small_trainer("saml", max_steps=1, virtual_rate=10) for _ in range(2)]
    trainers[1].gradient_scaler = torch.GradScaler("cpu", init_scale=1024)
    for trainer in trainers:
        trainer.run()
    assert trainers[1].state.output[0]["meta_test"].item() == pytest.approx(
        trainers[0].state.output[0]["meta_test"].item(), rel=0.01
    )


def test_no_case_is_its_own_partner():
    cases = [{"site": site, "case": number} for number, site in enumerate("aaaaabbc")]
    partners = [partner(case, cases) for case in cases]
    assert all(other is not case for case, other in zip(cases, partners, strict=True))
    assert sorted(other["case"] for other in partners[:7]) == list(range(7))
    assert partner(cases[0], cases[:1]) is None


def test_shuffled_dcac_is_scored_with_another_cases_kernels(phantoms, tmp_path, monkeypatch):
    classify, passes = Predictor.classify, []

    def watched(self, scan):
        own, used = [], []
        with (
            self.network.borrowed.register_forward_pre_hook(lambda _, inputs: own.append(inputs[0])),
            self.network.content_controller.register_forward_pre_hook(lambda _, inputs: used.append(inputs[0])),
        ):
            classes = classify(self, scan)
        passes.append((torch.cat(own), torch.cat(used)))
        return classes

    monkeypatch.setattr(Predictor, "classify", watched)
    train("polyp", phantoms("polyp"), tmp_path, method="dcac-shuffled", holdout="synthetic_d", max_steps=1)
    scored = len(read_csv(tmp_path / "cases.csv"))
    for (lent, _), (own, used) in itertools.islice(zip(passes[-2::-2], passes[::-2], strict=False), scored):
        assert torch.equal(used, lent)
        assert not torch.equal(used, own)
    assert len(passes) >= 2 * scored > 2


@pytest.mark.parametrize("method", ["dcac", "deepall"])
def test_deeplab_takes_the_place_of_the_default_backbone(method, phantoms, tmp_path):
    backbone = {"_target_": "common.networks.DeepLabV3Plus", "encoder": "resnet10t", "input_norm": "instance"}
    site = phantoms("prostate_mri") / "synthetic_a"
    settings = {"method": method, "network_def#backbone": backbone, "max_steps": 1, "patch_size": [48, 64]}
    network = common.load_bundle(train("prostate_mri", site, tmp_path, **settings) / "bundle").network.eval()
    assert isinstance(network.backbone, DeepLabV3Plus)
    assert len(network.heads) == 1
    assert network(torch.randn(1, 3, 33, 50)).shape == (1, 2, 33, 50)
