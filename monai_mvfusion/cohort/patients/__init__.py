"""Whose each image is, and which IDs belong to one person."""
