import torch
from torch.nn import functional
from torch.testing import assert_close

from common.networks import Controller, DCACHead, DomainPredictor
from tests.networks.builders import SIZES, both_dims, standardise


def naive_head(head, features, domain, content):
    """One sample of six dynamic channels and three classes, from the controllers' flat outputs."""
    convolve = functional.conv2d if features.dim() == 4 else functional.conv3d

    def layer(inputs, weights, biases):
        return convolve(inputs, weights.view(len(biases), 6, *[1] * (inputs.dim() - 2)), biases)

    hidden = layer(features, head.project.weight, head.project.bias)
    hidden = functional.instance_norm(hidden, weight=head.norm.weight, bias=head.norm.bias)
    hidden = functional.leaky_relu(hidden, 0.01)
    hidden = functional.leaky_relu(hidden - standardise(layer(hidden, domain[:36], domain[36:]), 1), 0.01)
    hidden = functional.leaky_relu(standardise(layer(hidden, content[:36], content[90:96]), 1), 0.01)
    hidden = functional.leaky_relu(standardise(layer(hidden, content[36:72], content[96:102]), 1), 0.01)
    return layer(hidden, content[72:90], content[102:])


@both_dims
def test_heads_equal_a_convolution_for_each_sample_in_value_and_gradient(dims):
    modules = torch.nn.ModuleList([DCACHead(dims, 6, 6), Controller(2, [6, 6]), Controller(5, [6, 6, 6, 3])])
    head, domain, content = modules.double()
    for parameter in modules.parameters():
        torch.nn.init.normal_(parameter)
    features, sites, pooled = (
        torch.randn(3, *shape, dtype=torch.double, requires_grad=True) for shape in [(6, *SIZES[dims]), (2,), (5,)]
    )

    batched = head(features, domain(sites), content(pooled))
    naive = torch.cat(
        [naive_head(head, features[[i]], domain.linear(sites[i]), content.linear(pooled[i])) for i in range(3)]
    )

    assert_close(batched, naive)
    leaves, upstream = [features, sites, pooled, *modules.parameters()], torch.randn_like(naive)
    assert_close(torch.autograd.grad(batched, leaves, upstream), torch.autograd.grad(naive, leaves, upstream))


def test_predictor_reads_the_mean_of_every_stage():
    predictor = DomainPredictor([1, 1], num_sites=1)
    predictor.load_state_dict(
        {"classifier.weight": torch.tensor([[1.0, 10.0]]), "classifier.bias": torch.tensor([0.5])}
    )
    encoded = [torch.arange(6.0).view(1, 1, 2, 3), torch.tensor([1.0, 3.0]).view(1, 1, 1, 2)]
    assert predictor(encoded).item() == 2.5 + 10 * 2 + 0.5
