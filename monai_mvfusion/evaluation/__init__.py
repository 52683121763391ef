"""Scores to evidence: metrics, calibration, comparisons, findings and heatmaps."""
