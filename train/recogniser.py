"""A face recogniser on an adapted ViT, trained with ArcFace. Its embeddings are the targets of ICT's two tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.utils.data import DataLoader, Dataset

from facewitness.bundle.architecture import AdaptedVitArchitecture
from facewitness.datasets.face_cache import CachedFace
from facewitness.faces import AlignmentSpec
from facewitness.nets.ict import Ict
from facewitness.nets.lora import AdaptedVit
from facewitness.utils.atomic_write import write_atomically
from train import distributed
from train.augment import augment_crop
from train.ict_init import CENTRE_NORM
from train.ict_losses import compute_identity_loss
from train.ict_recipe import IctRecipe
from train.loop import create_autocast
from train.pretrained import load_pretrained_backbone
from train.run import Run
from train.validation import predict_faces, stack_crops
from train.verification import VerificationSet

RECOGNISER_STAGE = "recogniser"
ARCFACE_SCALE, ARCFACE_MARGIN = 40, 0.4
COVARIANCE_RIDGE = 0.05
ALIGNMENT_FACE_COUNT = 4096


class Recogniser(AdaptedVit):
    """Maps crops to unit embeddings, with an ArcFace class centre for each of `person_count` people."""

    def __init__(self, architecture: AdaptedVitArchitecture, width: int, person_count: int) -> None:
        super().__init__(architecture)
        self.feature_norm = nn.BatchNorm1d(self.feature_width, affine=False)
        self.projection, self.embedding_norm = nn.Linear(self.feature_width, width, bias=False), nn.BatchNorm1d(width)
        self.centres = nn.Parameter(torch.zeros(person_count, width))

    def forward(self, crops: Tensor) -> Tensor:
        features = self.extract_features(crops)
        with torch.autocast(features.device.type, enabled=False):
            return normalize(self.embedding_norm(self.projection(self.feature_norm(features))))

    @torch.no_grad()
    def initialise_head(self, features: Tensor, people: Sequence[Sequence[int]], labels: Tensor) -> None:
        """Initialise the projection and the centres by linear discriminant analysis of `features`."""
        variance, mean = torch.var_mean(features, 0)
        self.feature_norm.load_state_dict(
            self.feature_norm.state_dict() | {"running_mean": mean, "running_var": variance}
        )
        features = (features - mean) / (variance + self.feature_norm.eps).sqrt()
        means = compute_class_means(features, people)
        ridge = COVARIANCE_RIDGE * torch.eye(self.feature_width, device=features.device)
        eigenvalues, eigenvectors = torch.linalg.eigh((features - means[labels]).T.cov() + ridge)
        whitening = eigenvectors / eigenvalues.sqrt()
        directions = torch.linalg.eigh((means[labels] @ whitening).T.cov()).eigenvectors
        projection = whitening @ directions[:, -self.projection.out_features :]
        self.projection.weight.copy_((projection / (features @ projection).std(0).clamp(min=1e-3)).T)
        self.centres.copy_(compute_class_centres(self.projection(features), people))


@dataclass(frozen=True)
class RecogniserBatches(Dataset[tuple[Tensor, Tensor]]):
    faces: Sequence[CachedFace]
    labels: Tensor
    crop: AlignmentSpec
    batch_size: int
    seed: int

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        rng = np.random.default_rng([self.seed, step, distributed.RANK])
        indices = rng.integers(len(self.faces), size=self.batch_size // distributed.WORLD_SIZE)
        images = (self.faces[index].load() for index in indices)
        crops = [augment_crop(image, landmarks, self.crop, rng) for image, landmarks in images]
        return torch.from_numpy(np.stack(crops)), self.labels[indices]


@dataclass(frozen=True)
class _RecogniserTask:
    batches: RecogniserBatches
    step_count: int
    centres: Tensor
    verification: VerificationSet

    def compute_losses(self, network: nn.Module, *batch: Tensor) -> dict[str, Tensor]:
        crops, labels = batch
        embeddings = network(crops)
        with torch.autocast(crops.device.type, enabled=False):
            cosines = embeddings @ normalize(self.centres).T
            return {"total": compute_identity_loss(cosines, labels, ARCFACE_SCALE, ARCFACE_MARGIN)}

    def compute_metrics(self, network: nn.Module) -> dict[str, float]:
        embeddings = predict_faces(network, self.verification.faces, self.batches.crop, self.centres.device)
        return {"verification": 100 * self.verification.compute_accuracy(embeddings)}


def train_recogniser(
    run: Run,
    recipe: IctRecipe,
    faces: Sequence[CachedFace],
    people: Sequence[Sequence[int]],
    verification: VerificationSet,
) -> Tensor:
    """Return the embedding of each of `faces`. The stage's checkpoint stores these, and not the weights."""
    if not (path := run.get_checkpoint_path(RECOGNISER_STAGE)).exists():
        role = recipe.recogniser
        assert role
        torch.manual_seed(recipe.seed)
        with run.device:
            architecture = role.build_architecture(recipe.architecture.crop)
            network = Recogniser(architecture, recipe.architecture.width, len(people)).eval()
        load_pretrained_backbone(network, role, run.data_directory)
        labels, crop = _list_labels(people), architecture.crop
        collate = partial(stack_crops, crop=crop)
        loader = DataLoader(cast(Dataset[CachedFace], faces), 256, num_workers=run.worker_count, collate_fn=collate)
        crops = torch.cat([*loader])

        def embed_faces(function: Callable[[Tensor], Tensor]) -> Tensor:
            with torch.no_grad(), create_autocast(run.device, role.schedule.mixed_precision):
                return torch.cat([function(batch.to(run.device)) for batch in crops.split(512)])

        if not run.has_started(RECOGNISER_STAGE):
            network.initialise_head(embed_faces(network.extract_features), people, labels.to(run.device))
        batches = RecogniserBatches(faces, labels, crop, role.schedule.batch_size, recipe.seed)
        task = _RecogniserTask(batches, role.schedule.count_steps(len(faces)), network.centres, verification)
        run.fit_stage(RECOGNISER_STAGE, network, task, role.schedule, recipe.seed)
        with torch.compiler.set_stance("force_eager"):
            tensors = {"embeddings": embed_faces(network).cpu().half()}
        write_atomically(path, lambda temporary_path: save_file(tensors, temporary_path))
    return load_file(path)["embeddings"].float()


@torch.no_grad()
def align_embeddings(embeddings: Tensor, ict: Ict, faces: Sequence[CachedFace], device: torch.device) -> Tensor:
    """Rotate `embeddings` onto those of ICT's inner token (orthogonal Procrustes), since ICT has no projection."""
    stride = max(1, len(faces) // ALIGNMENT_FACE_COUNT)
    inner = predict_faces(ict.eval(), faces[::stride], ict.architecture.crop, device)[:, 0]
    left, _, right = torch.linalg.svd(embeddings[::stride].T @ inner)
    return normalize(embeddings @ left @ right)


def compute_class_means(values: Tensor, people: Sequence[Sequence[int]]) -> Tensor:
    labels = _list_labels(people).to(values.device)
    return values.new_zeros(len(people), values.shape[1]).index_add(0, labels, values) / labels.bincount()[:, None]


def compute_class_centres(embeddings: Tensor, people: Sequence[Sequence[int]]) -> Tensor:
    return normalize(compute_class_means(embeddings, people)) * CENTRE_NORM


def _list_labels(people: Sequence[Sequence[int]]) -> Tensor:
    """Return the label of each face, given the face indices of each person."""
    labels = np.repeat(np.arange(len(people)), [len(indices) for indices in people])
    return torch.from_numpy(labels[np.concatenate(people).argsort()])
