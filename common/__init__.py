"""Segmentation models that hold at a hospital they never saw."""

__version__ = "0.1.0"
