"""Unsupervised segmentation as the consensus of an ensemble."""
