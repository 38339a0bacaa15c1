"""Losses."""

from common.losses.causality import DualCausalityLoss
from common.losses.segmentation import SegmentationLoss

__all__ = ["DualCausalityLoss", "SegmentationLoss"]
