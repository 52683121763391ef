"""Hosts that run the bundle: MONAI Label, MONAI Deploy and NVFlare. Each is an optional extra."""
