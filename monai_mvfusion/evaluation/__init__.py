"""Scores to evidence: metrics, calibration and heatmaps."""
