"""Domain and content adaptive convolution (Hu et al., IEEE TMI 2023)."""

from torch import Tensor, nn
from torch.nn import functional

from common.methods.base import Batch, Criterion, Method, full_size
from common.networks import Backbone, Controller, DCACHead, DomainPredictor
from common.networks.norms import spatial_mean

# The heads are sites x classes wide. One site would squeeze everything through two channels.
_ONE_SITE_WIDTH_FACTOR = 4


class DCAC(Method):
    """Dynamic heads whose kernels come from the image's site and from its content.

    As in the authors' code, training gives the domain controller the true site, and inference gives it
    the predictor's softmax.
    """

    def __init__(self, backbone: Backbone, num_classes: int, num_sites: int) -> None:
        super().__init__(backbone, num_classes, num_sites)
        width = num_classes * (num_sites if num_sites > 1 else _ONE_SITE_WIDTH_FACTOR)
        self.domain_predictor = DomainPredictor(backbone.encoder_channels, num_sites)
        self.domain_controller = Controller(num_sites, [width, width])
        self.content_controller = Controller(backbone.encoder_channels[-1], [width, width, width, num_classes])
        self.heads = nn.ModuleList(
            DCACHead(backbone.spatial_dims, channels, width) for channels in backbone.decoder_channels
        )

    def forward(self, image: Tensor) -> Tensor:
        encoded = self.backbone.encode(image)
        domain_kernels = self.domain_controller(self.domain_predictor(encoded).softmax(dim=1))
        content_kernels = self.content_controller(spatial_mean(encoded[-1]))
        return full_size(self.heads[0](self.backbone.decode(encoded)[0], domain_kernels, content_kernels), image)

    def domain_code(self, encoded: list[Tensor]) -> Tensor | None:
        return self.domain_predictor(encoded).softmax(dim=1)

    def losses(self, batch: Batch, criterion: Criterion) -> dict[str, Tensor]:
        encoded = self.backbone.encode(batch["image"])
        domain_kernels = self.domain_controller(functional.one_hot(batch["site"], self.num_sites).float())
        content_kernels = self.content_controller(spatial_mean(encoded[-1]))
        logits = [
            head(features, domain_kernels, content_kernels)
            for head, features in zip(self.heads, self.backbone.decode(encoded), strict=True)
        ]
        terms = self.segmentation_losses(logits, encoded, batch["label"], criterion)
        return terms | {"domain": functional.cross_entropy(self.domain_predictor(encoded), batch["site"])}

    def notice(self) -> str | None:
        if self.num_sites > 1:
            return None
        return (
            "There is one source site, so DCAC has no sites to tell apart: its domain head is a fixed layer, "
            "and only its content head adapts to each image."
        )
