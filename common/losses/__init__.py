"""Losses."""

from common.losses.causality import DualCausalityLoss
from common.losses.segmentation import SegmentationLoss
from common.losses.shape import compactness, nt_xent, outline_embeddings, semi_hard_triplet

__all__ = ["DualCausalityLoss", "SegmentationLoss", "compactness", "nt_xent", "outline_embeddings", "semi_hard_triplet"]
