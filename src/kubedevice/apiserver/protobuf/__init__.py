"""Request bodies in Kubernetes' protobuf encoding, which typed Go clients send. Replies stay JSON.

`layout` reads each kind's fields from the files in layouts/, and `decoding` builds message classes from them. The
protobuf library is loaded only when such a body comes.
"""

from kubedevice.model.meta import Json

MEDIA_TYPE = "application/vnd.kubernetes.protobuf"


def decode_body(body: bytes) -> Json:
    """The JSON that the client would have sent, with `apiVersion` and `kind`.

    Raises ValueError for damage, for a kind that we do not know, and for an unknown field that holds anything: the
    message gives its place and number. An unknown field that is zero or empty is passed over, since Go sends those
    whether they were set or not.
    """
    from kubedevice.apiserver.protobuf.decoding import decode

    return decode(body)
