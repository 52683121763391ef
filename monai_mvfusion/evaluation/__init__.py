"""Scores to evidence: metrics, calibration, comparisons and heatmaps."""
