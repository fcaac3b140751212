"""Pretrained weights of an adapted ViT, quantised to int8 as a bundle stores them."""

from pathlib import Path

import timm
from huggingface_hub import hf_hub_download
from safetensors.numpy import save_file
from timm.models import VisionTransformer

from facewitness.nets.lora import AdaptedVit
from facewitness.nets.storage import load_packed, pack_weights
from facewitness.utils.atomic_write import write_atomically
from train.face_pack import get_pack_path
from train.recipe import AdapterRole


def pack_backbone(role: AdapterRole, data_directory: Path) -> Path:
    """Download and quantise the backbone into `data_directory`/packs unless it is there, and return its path."""
    assert role.weights is not None
    input_size = role.upscale_to or role.crop_size
    path = get_pack_path(data_directory, f"{role.weights}-{role.depth}-{input_size}", ".safetensors")
    if not path.exists():
        overlay = {"file": hf_hub_download(role.weights, "open_clip_model.safetensors")}
        vit = timm.create_model(role.backbone, True, pretrained_cfg_overlay=overlay, num_classes=0, img_size=input_size)
        assert isinstance(vit, VisionTransformer)
        vit.blocks = vit.blocks[: role.depth]
        write_atomically(path, lambda temporary_path: save_file(pack_weights(vit, int8=True), temporary_path))
    return path


def load_pretrained_backbone(network: AdaptedVit, role: AdapterRole, data_directory: Path) -> None:
    """Load the weights that `role.weights` names, if any. The adapters keep their initial values."""
    if role.weights:
        adapters = {
            name: tensor
            for name, tensor in network.vit.state_dict().items()
            if name.endswith((".down.weight", ".up.weight"))
        }
        with network.vit.register_load_state_dict_pre_hook(lambda _, state, *__: state.update(adapters)):
            load_packed(network.vit, pack_backbone(role, data_directory))
