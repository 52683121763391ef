"""Federated averaging on NVFlare. Only `components` imports NVFlare."""

from monai_mvfusion.integrations.flare.job_folder import write_job
from monai_mvfusion.integrations.flare.simulation import federate

__all__ = ["federate", "write_job"]
