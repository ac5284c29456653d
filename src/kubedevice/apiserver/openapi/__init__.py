"""The OpenAPI documents that kubectl needs to explain a kind and to leave validation to the server."""

from kubedevice.apiserver.openapi.documents import V2_MEDIA_TYPE, Described, v2_protobuf, v3_document, v3_index

__all__ = ["V2_MEDIA_TYPE", "Described", "v2_protobuf", "v3_document", "v3_index"]
