import torch

from common.losses import SegmentationLoss
from common.methods import METHODS, build_network
from common.networks import UNet
from tests.networks.builders import SIZES

# The small backbones have three decoder scales. Heads on more are tested on a deeper one.
SMALL_METHODS = [name for name in METHODS if name not in ("dcac-scales-4", "dcac-scales-5")]


def small_network(method, dims=2, num_sites=3, **options):
    return build_network(method, UNet(dims, 3, [4, 6, 8, 8]), 2, num_sites, options, as_published=False)


def small_batch(dims=2, num_sites=3, size=None):
    """Three noisy images, each with a bright corner to find."""
    label = torch.zeros(3, 1, *(size or SIZES[dims]))
    label[..., :7, :11] = 1
    image = 0.5 * label + 0.5 * torch.rand(3, 3, *label.shape[2:])
    return {"image": image, "label": label, "site": torch.arange(3) % num_sites}


class OneBatchTraining:
    """The trainer's side of the contract, on a single batch."""

    def __init__(self, network, batch, bfloat16=False):
        self.network, self.batch, self.bfloat16 = network, batch, bfloat16
        self.loss_function = SegmentationLoss()
        self.optimizers = network.create_optimizers(lambda parameters: torch.optim.Adam(parameters, 1e-3))
        self.in_colour = batch["image"].dim() == 4
        self.batch_sites = batch["site"].tolist()
        self.site_sizes = [1] * network.num_sites
        self.step_number, self.max_steps = 0, 1

    def autocast(self):
        return torch.autocast("cpu", torch.bfloat16, enabled=self.bfloat16)

    def backward_and_step(self, loss, optimizer):
        self.backward(loss)
        self.update(optimizer)

    def backward(self, loss):
        loss.backward()

    def gradient(self, parameter):
        return parameter.grad

    def update(self, optimizer):
        optimizer.step()
        self.network.zero_grad()

    def source_batches(self, count, draw):
        yield self.batch

    def start_phases(self):
        for name in self.network.phases():
            self.network.start_phase(name, self)
        return self

    def step(self):
        torch.manual_seed(0)
        return {name: term.item() for name, term in self.network.train_step(self.batch, self).items()}


def loss_terms(network, batch):
    return network.losses(batch, SegmentationLoss())
