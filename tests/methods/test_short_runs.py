"""What lets the papers' methods work in a short run on a pretrained encoder."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.testing import assert_close

import common
from common.data import Task, find_cases
from common.methods import DCAC, build_network
from common.networks import ISW, SNR, DCACHead, DeepLabV3Plus, DomainPredictor, InstanceNorm, LightUNet, UNet
from common.networks.recording import recording
from common.store.configs import open_config
from common.store.weights import load_weights
from tests.methods.builders import OneBatchTraining, loss_terms, small_batch, small_network
from tests.support import ROOT, read_csv, read_json, train


def learned_backbone(bundle):
    """The built-in weights stand in for a hub's."""
    network = open_config(bundle, "inference.json").get_parsed_content("network_def")
    load_weights(network, ROOT / "bundles" / bundle)
    network.backbone.mark_pretrained()
    return network.backbone


def pictures(folder):
    task = Task("picture", [[0], [1, 255]], {"polyp": [1]})
    images = [torch.from_numpy(task.read_scan(case["image"]).pixels / 255) for case in find_cases(folder)[0][::6]]
    image = torch.cat([nn.functional.interpolate(each[None].float(), 96, mode="area") for each in images])
    return {"image": image, "label": (image[:, :1] > 0.6).float(), "site": torch.zeros(len(image), dtype=torch.long)}


@pytest.mark.parametrize("bundle", ["polyp", "fundus_cup_disc"])
@pytest.mark.parametrize("method", ["ibn", "robustnet", "snr", "srw"])
def test_added_norms_leave_a_pretrained_encoder_nearly_as_it_was(method, bundle, phantoms):
    backbone, batch = learned_backbone(bundle), pictures(phantoms("polyp"))

    def error(as_published):
        network = build_network(method, backbone, 2, 1, as_published=as_published)
        network.before_training(OneBatchTraining(network, batch))
        with torch.no_grad():
            ours, untouched = (each.train().encode(batch["image"])[-1] for each in (network.backbone, backbone))
        return float((ours - untouched).norm() / untouched.norm())

    assert error(as_published=False) < min(0.5, 0.7 * error(as_published=True))


def test_a_fitted_norm_gives_each_channel_its_mean_and_deviation():
    backbone, batch = UNet(2, 3, [4, 6, 8, 8], norm="batch"), small_batch()
    backbone.mark_pretrained()
    network = build_network("ibn", backbone, 2, 1, as_published=False)
    network.before_training(OneBatchTraining(network, batch))
    with torch.no_grad(), recording(network, InstanceNorm) as seen:
        network.backbone.encode(batch["image"])
    for before, after in seen.values():
        assert_close(after.mean((0, 2, 3)), before.mean((0, 2, 3)), atol=1e-3, rtol=0)
        assert_close(after.std((2, 3)).mean(0), before.std((2, 3)).mean(0), atol=1e-3, rtol=0)
    assert len(seen) == 3


@pytest.mark.parametrize("is_pretrained", [False, True])
def test_norms_on_random_weights_and_norms_that_have_learned_are_left_alone(is_pretrained):
    network = small_network("snr")
    if is_pretrained:
        OneBatchTraining(network, small_batch()).step()
        network.backbone.mark_pretrained()
    before = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    network.before_training(OneBatchTraining(network, small_batch()))
    assert_close(network.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize(
    "backbone",
    [
        lambda: LightUNet("convnext_atto"),
        lambda: LightUNet("resnet18"),
        lambda: DeepLabV3Plus("resnet18"),
        lambda: UNet(2, 3, [4] * 6),
    ],
)
def test_srw_s_blocks_sit_at_strides_4_8_and_16(backbone):
    network = build_network("srw", backbone(), 2, 1, as_published=False).eval()
    with torch.no_grad(), recording(network, SNR | ISW) as seen:
        network(torch.rand(1, 3, 64, 64))
    assert [64 // features.shape[-1] for features, _ in seen.values()] == [4, 4, 8, 8, 16, 16]


@pytest.mark.parametrize("is_scaled", [True, False])
def test_srw_s_losses_do_not_depend_on_the_size_of_the_features(is_scaled):
    def terms(gain):
        torch.manual_seed(0)
        backbone = UNet(2, 3, [4, 6, 8, 8])
        for stage in backbone.stages:
            nn.init.constant_(stage[4].weight, gain)  # The next stage's own norm undoes it.
        backbone.mark_pretrained()
        network, batch = (
            build_network("srw", backbone, 2, 1, {"scale_losses": is_scaled}, as_published=False),
            small_batch(),
        )
        network.before_training(training := OneBatchTraining(network, batch))
        for block in network.modules():
            if isinstance(block, SNR):
                nn.init.zeros_(block.gate[2].weight)
        training.start_phases()
        found = loss_terms(network, batch)
        return [found["whitening"].item(), found["causality"].item() - 0.06 * np.log(2)]

    alike = np.isclose(terms(20), terms(1), rtol=0.05, atol=0)
    assert alike.tolist() == [is_scaled] * 2


@pytest.mark.parametrize("sites", [3, 4])
def test_the_refitted_predictor_is_a_balanced_logistic_regression_on_standardised_features(sites):
    random = np.random.default_rng(0)
    site = random.choice(sites, 200, p=np.arange(1, sites + 1) / np.arange(1, sites + 1).sum())
    means = 5 + 0.01 * (random.normal(size=(sites, 7))[site] + random.normal(size=(200, 7)))
    predictor = DomainPredictor([3, 4], sites)
    predictor.fit(torch.tensor(means).float(), torch.tensor(site), penalty=0.05)
    standard = (means - means.mean(axis=0)) / means.std(axis=0)
    reference = LogisticRegression(C=1 / (0.05 * 200), class_weight="balanced").fit(standard, site)
    found = predictor.classifier(torch.tensor(means).float()).softmax(dim=1)
    assert found.detach().numpy() == pytest.approx(reference.predict_proba(standard), abs=0.01)


def test_after_a_few_steps_the_predictor_names_the_site_of_cases_that_it_never_saw(phantoms, tmp_path):
    data, settings = phantoms("polyp"), {"max_steps": 20, "batch_size": 8, "test_fraction": 0.3}
    run = train("polyp", data, tmp_path, method="dcac", **settings)
    predictor = common.load_bundle(run / "bundle")
    predictor.require_weights()
    cases = [row for row in read_csv(run / "split.csv") if row["role"] == "source_test"]
    sites, named = sorted({row["site"] for row in cases}), []
    for row in cases:
        image = predictor.preprocessing({"image": next(data.glob(f"{row['site']}/images/{row['case']}.*"))})["image"]
        code = predictor.network.domain_code(predictor.network.backbone.encode(torch.as_tensor(image)[None]))
        named.append(sites[int(code.argmax())] == row["site"])
    assert np.mean(named) >= 0.9


def test_both_papers_methods_join_in_one_network_with_the_options_of_both():
    network = small_network("dcac+srw", pairs=3, layout="cac-dac", snr_stages=[1])
    terms = OneBatchTraining(network, small_batch()).start_phases().step()
    assert terms.keys() == {"segmentation", "domain", "causality", "whitening"}
    assert min(terms.values()) > 0
    assert isinstance(network, DCAC)
    assert all(isinstance(head, DCACHead) and head.classifier is not None for head in network.heads)


def test_the_paper_s_overlay_keeps_the_paper_s_method(phantoms, tmp_path):
    stored = train("fundus_cup_disc", phantoms("fundus_cup_disc"), tmp_path, as_published=True, max_steps=1) / "bundle"
    network = open_config(stored, "inference.json").get_parsed_content("network_def")
    load_weights(network, stored)
    assert not network.refits_predictor
    assert all(read_json(path)["as_published"] for path in ROOT.glob("bundles/*/configs/paper.json"))
