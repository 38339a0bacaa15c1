import torch
from torch.testing import assert_close

from common.methods import DeepAll
from common.methods.dofe import soft_labels
from tests.methods.builders import OneBatchTraining, loss_terms, small_batch, small_network


def bottleneck_means(network, batch):
    return network.backbone.encode(batch["image"])[-1].mean((2, 3)).detach()


def test_plain_training_is_the_baselines_and_filling_the_pool_does_not_disturb_it():
    batch, networks = small_batch(), []
    for method in ("dofe", "deepall"):
        torch.manual_seed(0)
        networks.append(small_network(method))
        training = OneBatchTraining(networks[-1], batch)
        training.step()
        training.step()
        training.start_phases()
    dofe, deepall = networks
    assert dofe.pool.all()
    assert_close(dofe.eval()(batch["image"]), deepall.eval()(batch["image"]))


def test_the_pool_starts_at_each_sites_mean_and_follows_it_in_training_only():
    network, batch = small_network("dofe"), small_batch()
    OneBatchTraining(network, batch).start_phases()
    first = bottleneck_means(network, batch)
    assert_close(network.pool, first)

    later = small_batch() | {"site": torch.tensor([2, 0, 2])}
    means = bottleneck_means(network, later)
    OneBatchTraining(network, later).step()
    expected = torch.stack([0.9 * first[0] + 0.1 * means[1], first[1], 0.9 * first[2] + 0.05 * (means[0] + means[2])])
    assert_close(network.pool, expected)
    assert (expected - first).abs().max() > 1e-3
    loss_terms(network.eval(), batch)
    assert_close(network.pool, expected)


def test_the_code_mixes_the_prototypes_into_the_bottleneck():
    network, image = small_network("dofe").eval(), small_batch()["image"]
    belief = torch.tensor([0.5, 0.3, 0.2])
    network.domain_classifier[2].load_state_dict({"weight": torch.zeros(3, 8), "bias": belief.log()})
    network.pool.normal_()
    torch.nn.init.normal_(network.selector.weight)
    *skips, features = network.backbone.encode(image)
    prior = sum(share * prototype for share, prototype in zip(belief, network.pool, strict=True))
    decoded = network.backbone.decode([*skips, features + network.selector(features).tanh() * prior[:, None, None]])
    assert_close(network.domain_code([*skips, features]), belief.expand(3, 3))
    assert_close(network(image), network.heads[0](decoded[0]))
    assert (network(image) - DeepAll.forward(network, image)).abs().max() > 0.01


def test_the_domain_loss_begins_with_the_pool_and_reaches_the_encoder():
    network, batch = small_network("dofe"), small_batch()
    assert loss_terms(network, batch)["domain"] == 0
    OneBatchTraining(network, batch).start_phases()
    loss_terms(network, batch)["domain"].backward()
    assert network.backbone.stages[0][0].weight.grad.any()


def test_soft_labels_sum_to_one_and_favour_the_true_site():
    sites = torch.arange(300) % 4
    labels = soft_labels(sites, 4)
    own = labels[torch.arange(300), sites]
    assert_close(labels.sum(dim=1), torch.ones(300))
    assert 0.8 <= own.min() < 0.81 < 0.99 < own.max() <= 1
    assert labels.min() >= 0
