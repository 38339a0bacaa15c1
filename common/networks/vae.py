"""EndoUDA's variational autoencoder, for planes of any size."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from common.networks.backbone import resize_like

_SLOPE = 0.2


class EdgeVAE(nn.Module):
    """An image is a coarse picture, decoded from the latent vector, plus detail, decoded from its Sobel edges.

    The two are only added, so a search for the latent vector need not leave the coarse picture's 16 x 16 grid.
    """

    sobel: Tensor

    def __init__(self, channels: int, latent_size: int = 64, width: int = 32) -> None:
        super().__init__()
        across = torch.outer(torch.tensor([1.0, 2.0, 1.0]), torch.tensor([-1.0, 0.0, 1.0])) / 4
        kernels = torch.stack([across, across.T]).repeat(channels, 1, 1)[:, None]
        self.register_buffer("sobel", kernels, persistent=False)
        self.encoder = nn.Sequential(
            nn.AdaptiveAvgPool2d(16),
            nn.Conv2d(channels, width, 4, 2, 1),
            nn.LeakyReLU(_SLOPE),
            nn.Conv2d(width, width, 4, 2, 1),
            nn.LeakyReLU(_SLOPE),
            nn.Flatten(),
            nn.Linear(16 * width, 2 * latent_size),
        )
        self.coarse = nn.Sequential(
            nn.Linear(latent_size, 16 * width),
            nn.LeakyReLU(_SLOPE),
            nn.Unflatten(1, (width, 4, 4)),
            nn.ConvTranspose2d(width, width, 4, 2, 1),
            nn.LeakyReLU(_SLOPE),
            nn.ConvTranspose2d(width, channels, 4, 2, 1),
        )
        self.fine_detail = nn.Conv2d(2 * channels, channels, 5, padding=2)
        self.wide_detail = nn.Sequential(
            nn.Conv2d(2 * channels, width, 4, 4, 0),
            nn.LeakyReLU(_SLOPE),
            nn.Conv2d(width, channels, 7, padding=3),
        )

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the log variance of each image's latent vector."""
        mean, log_variance = self.encoder(images).float().chunk(2, dim=1)
        return mean, log_variance.clamp(max=10)

    def edges(self, images: Tensor) -> Tensor:
        """Each channel's slope across and down."""
        padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
        return functional.conv2d(padded, self.sobel, groups=images.shape[1])

    def detail(self, images: Tensor) -> Tensor:
        edges = self.edges(images)
        return self.fine_detail(edges).float() + resize_like(self.wide_detail(edges).float().contiguous(), images)

    def forward(self, latent: Tensor, detail: Tensor) -> Tensor:
        return detail + resize_like(self.coarse(latent).float().contiguous(), detail)
