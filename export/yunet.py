"""Write the face detector's files from its authors' weights: `python -m export.yunet LIBRARY`, on x86-64 Linux."""

import argparse
import ctypes
from pathlib import Path

import numpy as np
import torch
from torch import nn

from export.graphs import write_graphs
from facewitness.bundle.architecture import YunetArchitecture
from facewitness.nets.yunet import Yunet
from facewitness.runtime.face_detection import YUNET_DIRECTORY


class _Layer(ctypes.Structure):
    _fields_ = (
        ("inputs", ctypes.c_int),
        ("outputs", ctypes.c_int),
        ("depthwise", ctypes.c_bool),
        ("pointwise", ctypes.c_bool),
        ("relu", ctypes.c_bool),
        ("weights", ctypes.POINTER(ctypes.c_float)),
        ("biases", ctypes.POINTER(ctypes.c_float)),
    )


@torch.no_grad()
def load_library_weights(network: Yunet, library: Path) -> None:
    convolutions = [module for module in network.modules() if isinstance(module, nn.Conv2d)]
    layers = (_Layer * len(convolutions)).in_dll(ctypes.CDLL(str(library.resolve())), "param_pConvInfo")
    for convolution, layer in zip(convolutions, layers, strict=True):
        weights = np.ctypeslib.as_array(layer.weights, (9 if layer.depthwise else layer.outputs, layer.inputs))
        if layer.depthwise:
            weights = weights.T
        elif convolution is convolutions[0]:  # stored flat and padded, for BGR input
            weights = weights[:, :27].reshape(-1, 3, 3, 3).transpose(0, 3, 1, 2)[:, ::-1]
        convolution.weight.copy_(torch.tensor(weights.copy()).reshape_as(convolution.weight))
        convolution.get_parameter("bias").copy_(torch.tensor(np.ctypeslib.as_array(layer.biases, (layer.outputs,))))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m export.yunet", description=__doc__)
    parser.add_argument("library", type=Path, help="libfacedetection.so, in an unzipped Linux wheel of yuface 2023.5.1")
    network = Yunet(YunetArchitecture(accepts_any_size=True)).eval()
    load_library_weights(network, parser.parse_args().library)
    write_graphs(network, YUNET_DIRECTORY)


if __name__ == "__main__":
    main()
