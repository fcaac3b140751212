"""ICT with its ArcFace head, and the initialisation of their weights."""

from collections.abc import Sequence

import timm
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from facewitness.datasets.face_cache import CachedFace
from facewitness.errors import FacewitnessError
from facewitness.nets.ict import Ict
from train.loop import create_autocast
from train.recipe import Schedule
from train.validation import predict_faces

CENTRE_NORM = 0.2  # the loss uses only the direction, and a small norm lets a rarely sampled centre rotate fast
TOKEN_NOISE_SCALE = 6  # with much less, DINOv2's layers give both tokens the same output, and neither can specialise


class ArcFaceClassifier(nn.Module):
    def __init__(self, ict: Ict, person_count: int) -> None:
        super().__init__()
        self.ict = ict
        self.centres = nn.Parameter(normalize(torch.randn(person_count, ict.architecture.width), dim=1) * CENTRE_NORM)

    def forward(self, crops: Tensor) -> Tensor:
        return self.ict(crops)

    def freeze_layers(self, layer_count: int) -> None:
        """Freeze the first `layer_count` blocks and the embeddings, so that the backward pass skips them."""
        if layer_count:
            ict = self.ict
            for component in (ict.patch_embed, ict.cls_token, ict.outer_token, ict.pos_embed, ict.blocks[:layer_count]):
                component.requires_grad_(False)


@torch.no_grad()
def init_from_vit(ict: Ict, name: str) -> None:
    """Load a pretrained ViT. The outer token is initialised to its class token plus noise."""
    vit = timm.create_model(name, pretrained=True, num_classes=0, img_size=ict.architecture.crop.size)
    state = vit.state_dict()
    head_count = vit.get_submodule("blocks.0.attn").num_heads  # tensor shapes do not reveal the head count
    if head_count != ict.architecture.heads:
        raise FacewitnessError(
            f"{name} has {head_count} heads, and the recipe's architecture has {ict.architecture.heads}"
        )
    token, positions = state["cls_token"], state["pos_embed"]
    state["outer_token"] = token + torch.randn_like(token) * TOKEN_NOISE_SCALE * (token + positions[:, :1]).std()
    state["pos_embed"] = torch.cat([positions[:, :1], positions], 1)
    try:
        ict.load_state_dict(state | ict.bn.state_dict(prefix="bn."))
    except RuntimeError as error:
        raise FacewitnessError(f"{name} does not have the recipe's architecture: {error}") from error


@torch.no_grad()
def init_class_means(
    network: ArcFaceClassifier, faces_by_person: Sequence[Sequence[CachedFace]], schedule: Schedule
) -> None:
    ict, device = network.ict.eval(), network.centres.device
    with create_autocast(device, schedule.mixed_precision):
        tokens = predict_faces(
            ict.compute_tokens, [face for faces in faces_by_person for face in faces], ict.architecture.crop, device
        )
    variance, mean = torch.var_mean(tokens, (0, 1))
    ict.bn.load_state_dict(ict.bn.state_dict() | {"running_mean": mean, "running_var": variance})
    embeddings = ict.compute_embeddings(tokens.to(device)).split([len(faces) for faces in faces_by_person])
    network.centres.copy_(normalize(torch.stack([rows.mean((0, 1)) for rows in embeddings]), dim=1) * CENTRE_NORM)
