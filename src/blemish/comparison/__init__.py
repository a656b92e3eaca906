"""Comparing two models on the same images, to decide whether to switch."""
