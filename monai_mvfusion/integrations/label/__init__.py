"""A MONAI Label app: a folder of studies as breasts, to score, label and train on.

`main`, `datastore`, `tasks` and `server` need MONAI Label. The other modules do not.
"""

from monai_mvfusion.integrations.label.command import serve

__all__ = ["serve"]
