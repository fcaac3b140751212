"""What a file's metadata says about its origin. All of it is untrusted, and none of it changes a probability."""

from facewitness.provenance.credentials import read_trust_list
from facewitness.provenance.reader import read_provenance

__all__ = ["read_provenance", "read_trust_list"]
