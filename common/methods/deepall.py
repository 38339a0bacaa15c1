"""The baseline."""

from torch import Tensor, nn

from common.methods.base import Batch, Criterion, Method, full_size
from common.networks import Backbone


class DeepAll(Method):
    """All sources pooled, with a static 1x1 classifier at every decoder scale."""

    def __init__(self, backbone: Backbone, num_classes: int, num_sites: int) -> None:
        super().__init__(backbone, num_classes, num_sites)
        self.heads = nn.ModuleList(self.classifier(channels) for channels in backbone.decoder_channels)

    def forward(self, image: Tensor) -> Tensor:
        return full_size(self.heads[0](self.backbone(image)[0]), image)

    def losses(self, batch: Batch, criterion: Criterion) -> dict[str, Tensor]:
        encoded = self.backbone.encode(batch["image"])
        logits = [head(features) for head, features in zip(self.heads, self.backbone.decode(encoded), strict=True)]
        return self.segmentation_losses(logits, encoded, batch["label"], criterion)
