"""A MONAI Deploy application: a study goes in, and each breast's score comes out as JSON and DICOM.

`application` needs the App SDK. The other modules do not.
"""

from monai_mvfusion.integrations.deploy.command import deploy

__all__ = ["deploy"]
