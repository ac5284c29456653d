import os
import subprocess
import sys

import pytest

ROUND_TRIP = """
import sys
from kubedevice.wire import dra
message = dra._PREPARE.request
print(message.FromString(message(claims=[{"uid": "u"}]).SerializeToString()).claims[0].uid)
print("google.protobuf.internal.decoder" in sys.modules)
from google.protobuf import struct_pb2, text_format
print(text_format.MessageToString(struct_pb2.Value(string_value="own"), as_one_line=True))
"""


@pytest.mark.parametrize(("implementation", "loads_python"), [("upb", False), ("python", True)])
def test_protobufs_python_implementation_is_loaded_only_if_it_is_the_one_in_use(implementation, loads_python):
    environment = os.environ | {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": implementation}
    printed = subprocess.check_output([sys.executable, "-c", ROUND_TRIP], env=environment, text=True)
    assert printed.splitlines() == ["u", str(loads_python), 'string_value: "own"']
