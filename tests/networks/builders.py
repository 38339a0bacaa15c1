import pytest
import torch

SIZES = {2: (19, 26), 3: (9, 12, 19)}

both_dims = pytest.mark.parametrize("dims", [2, 3], ids=["2d", "3d"])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def standardise(features, first_axis):
    """A norm written out: over ``first_axis`` and all axes after it."""
    variance, mean = torch.var_mean(features, dim=tuple(range(first_axis, features.dim())), correction=0, keepdim=True)
    return (features - mean) / (variance + 1e-5).sqrt()


def parameter_count(module):
    return sum(parameter.numel() for parameter in module.parameters())
