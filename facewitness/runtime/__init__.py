"""Run a bundle's networks on the selected back end."""

from facewitness.runtime.backends import BACKENDS, list_cpu_backends, open_cpu_backend, open_network, select_backend
from facewitness.runtime.interface import CpuBackend, Session

__all__ = [
    "BACKENDS",
    "CpuBackend",
    "Session",
    "list_cpu_backends",
    "open_cpu_backend",
    "open_network",
    "select_backend",
]
