"""Create a `Cdc` for training, and finalise it afterwards."""

from collections.abc import Sequence

import torch
from torch import nn

from facewitness.datasets.face_cache import CachedFace
from facewitness.nets.cdc import Cdc
from train.cdc_recipe import CdcRecipe, Role
from train.face_store import MAX_VALIDATION_FACES
from train.validation import predict_faces


def build_cdc(recipe: CdcRecipe, role: Role, *, load_pretrained: bool) -> Cdc:
    """Pass `load_pretrained=False` to skip the backbone's download when other weights will replace it."""
    backbone = recipe.backbone
    is_pretrained = backbone.pretrained and load_pretrained
    network = Cdc(recipe.build_architecture(role), pretrained=is_pretrained, drop_path=backbone.drop_path)
    network.stages[: backbone.frozen_stages].requires_grad_(False)
    if backbone.freeze_slow_filters:
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d) and layer.groups > 1 and (layer.kernel_size[0] > 3 or layer.stride[0] > 1):
                layer.requires_grad_(False)
    return network


@torch.no_grad()
def store_genuine_feature_mean(network: Cdc, faces: Sequence[CachedFace], device: torch.device) -> None:
    """Set `network.typical`, the baseline of occlusion maps, from the genuine ones among `faces`."""
    genuine = [face for face in faces if not face.sample.forged][:MAX_VALIDATION_FACES]
    network.typical.copy_(predict_faces(network.extract_features, genuine, network.architecture.crop, device).mean(0))
