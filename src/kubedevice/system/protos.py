"""Message classes from the descriptor sets that `make protos` compiles from our .proto files."""

from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory


class ProtoSchema:
    """One compiled .proto file.

    Each has a private pool: Kubernetes' protocols reuse package names such as `v1`, which clash with
    each other and with whatever else a driver imports.
    """

    def __init__(self, compiled: Path) -> None:
        pool = descriptor_pool.DescriptorPool()
        files = descriptor_pb2.FileDescriptorSet.FromString(compiled.read_bytes()).file
        for file in files:
            pool.AddSerializedFile(file.SerializeToString())
        self.file = pool.FindFileByName(files[-1].name)

    def message(self, name: str) -> Any:
        """The class of a top-level message."""
        return message_factory.GetMessageClass(self.file.message_types_by_name[name])
