"""The four kinds of patch, and who owns which field.

Every function leaves its arguments alone, though the result may share parts with them.
"""

from kubedevice.apiserver.errors import ApplyConflict, PatchError
from kubedevice.apiserver.patching.managed_fields import differs_only_in_times, record_update
from kubedevice.apiserver.patching.patches import json_patch, merge_patch, strategic_patch
from kubedevice.apiserver.patching.server_side import apply

__all__ = [
    "ApplyConflict",
    "PatchError",
    "apply",
    "differs_only_in_times",
    "json_patch",
    "merge_patch",
    "record_update",
    "strategic_patch",
]
