"""The four kinds of patch, and who owns which field.

`patches` has JSON, merge and strategic merge patches, and `server_side` has apply. `managed_fields` records the owners,
and `schema` says how each field merges. No function changes its arguments, though a result may share parts with them.
"""

from kubedevice.apiserver.patching.managed_fields import differs_only_in_times, record_update
from kubedevice.apiserver.patching.patches import json_patch, merge_patch, strategic_patch
from kubedevice.apiserver.patching.server_side import apply

__all__ = ["apply", "differs_only_in_times", "json_patch", "merge_patch", "record_update", "strategic_patch"]
