"""`mvfusion clear-cache`, which does not wait for PyTorch to load."""

from monai_mvfusion.imaging import ViewCache


def clear_cache() -> None:
    cache = ViewCache()
    print(f"Freed {cache.clear() / 1e6:.1f} MB in {cache.folder}")
