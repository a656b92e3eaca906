"""Metrics, confidence intervals, thresholds and anchor clustering, as pure functions on arrays."""
