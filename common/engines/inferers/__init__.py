"""Inferers. Each takes images and a network of logits, and returns class probabilities."""
