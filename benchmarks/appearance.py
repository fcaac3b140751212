"""Model-labelled sex and skin tone, as they appear to CLIP. They only group the metrics; nothing is trained on them."""

from collections.abc import Sequence

import numpy as np
import open_clip
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from facewitness.datasets.face_cache import CachedFace
from facewitness.faces import HEAD
from train import validation
from train.loop import create_autocast

MODEL, WEIGHTS = "ViT-B-16-quickgelu", "openai"
CPU = torch.device("cpu")
SEXES = {"women": "woman", "men": "man"}
TONES = {"lightest 40%": (0, 0.4), "middle 50%": (0.4, 0.9), "darkest 10%": (0.9, 1), "darkest 5%": (0.95, 1)}
"""Quantile ranges, because CLIP ranks skin tones far better than it classifies them."""
CONTRASTS = (("pale-skinned", "dark-skinned"), ("white", "black"), ("fair-skinned", "brown-skinned"))


@torch.no_grad()
def classify_appearance(faces: Sequence[CachedFace]) -> dict[str, NDArray[np.bool_]]:
    """Return a mask over `faces` for each group."""
    clip, _, preprocess = open_clip.create_model_and_transforms(MODEL, WEIGHTS)
    captions = [f"a photo of a {tone} {sex}" for sex in SEXES.values() for tones in CONTRASTS for tone in tones]
    texts = clip.eval().encode_text(open_clip.get_tokenizer(MODEL)(captions), normalize=True)

    def embed_crops(crops: Tensor) -> Tensor:
        images = torch.stack([preprocess(Image.fromarray(crop)) for crop in crops.numpy()])
        with create_autocast(CPU, True):
            return clip.encode_image(images, normalize=True)

    embeddings = validation.predict_faces(embed_crops, faces, HEAD.model_copy(update={"size": 224}), CPU)
    similarities = (embeddings @ texts.T).unflatten(1, (len(SEXES), len(CONTRASTS), 2)).numpy()
    sexes = similarities.mean((2, 3)).argmax(1)
    ranks = np.diff(similarities).mean((1, 2, 3)).argsort().argsort() / len(faces)
    by_tone = {name: (low <= ranks) & (ranks < high) for name, (low, high) in TONES.items()}
    return {name: sexes == label for label, name in enumerate(SEXES)} | by_tone
