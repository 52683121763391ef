"""What to type when an optional part is not installed."""

from importlib.metadata import requires


def install_command(extra: str) -> str:
    """Names the extra's own packages, so it works in any folder, however this package was installed."""
    entries = (entry.partition(";") for entry in requires("monai-mvfusion") or [])
    return "pip install " + " ".join(f'"{package}"' for package, _, marker in entries if f"'{extra}'" in marker)
