"""Label tables: reading them, and matching their rows to images and breasts."""
