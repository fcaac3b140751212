"""ICT's losses against the paper's equations, its training, and the converter."""

from math import acos, cos, exp, log

import numpy as np
import pytest
import torch
from helpers import build_data_arguments
from safetensors.torch import load_file
from torch.nn.functional import normalize
from training_helpers import read_scalars, run_torchrun

from export import ict_released
from facewitness.datasets.face_cache import FaceCache
from facewitness.datasets.loaders import load_identity_samples
from facewitness.faces import HEAD, TIGHT
from facewitness.nets.ict import Ict
from facewitness.nets.storage import load_checkpoint
from train import ict
from train.checkpoint import read_origin
from train.ict_batches import SwapBatches
from train.ict_losses import compute_consistency_loss, compute_contrast_loss, compute_ict_losses, compute_identity_loss
from train.ict_recipe import IctRecipe, Objective, Swapping
from train.optimiser import compute_learning_rate
from train.recogniser import Recogniser, align_embeddings, compute_class_means
from train.swaps import swap_face
from train.validation import stack_crops

# I_01 then I_10, inner then outer, for two people whose centres are the axes.
EMBEDDINGS = torch.tensor([[[0.8, 0.6], [0.0, 1.0]], [[0.6, 0.8], [0.96, 0.28]]])
LABELS = torch.tensor([[0, 1], [1, 0]])
COSINES = [(0.8, 0.6), (1.0, 0.0), (0.8, 0.6), (0.96, 0.28)]
PERSON_0, PERSON_1 = 0.16**2 + 0.32**2, 0.6**2 + 0.2**2


def compute_arcface(scale, margin):
    return np.mean([log(1 + exp(scale * (negative - cos(acos(positive) + margin)))) for positive, negative in COSINES])


def test_eq_1_identity_loss():
    assert compute_identity_loss(EMBEDDINGS, LABELS, 64, 0.3) == pytest.approx(compute_arcface(64, 0.3), abs=1e-4)


def test_eq_2_and_3_count_only_correctly_classified_embeddings():
    is_correct = torch.ones(2, 2, dtype=torch.bool)
    assert compute_consistency_loss(EMBEDDINGS, is_correct) == pytest.approx(PERSON_0 + PERSON_1)
    is_correct[1, 1] = False  # person 0's outer face, in I_10
    assert compute_consistency_loss(EMBEDDINGS, is_correct) == pytest.approx(PERSON_1)


@pytest.mark.parametrize(("epoch", "margin", "eta"), [(0, 0, 4), (5, 0.15, 6.5), (10, 0.3, 9), (20, 0.3, 14)])
def test_eq_4_follows_the_papers_schedule(epoch, margin, eta):
    total = compute_ict_losses(EMBEDDINGS, 3 * torch.eye(2), LABELS, epoch / 30, Objective())["total"]
    assert total == pytest.approx(compute_arcface(64, margin) + eta * (PERSON_0 + PERSON_1), abs=1e-4)


def test_contrast_loss_ranks_swap_distance_above_original_distance():
    consistent, inconsistent = torch.tensor([[1.0, 0], [1, 0]]), torch.tensor([[1.0, 0], [0.8, 0.6]])
    distance = 0.4**0.5
    assert compute_contrast_loss(torch.stack([consistent, inconsistent])) == pytest.approx(
        log(1 + exp(1 - 8 * distance)), abs=1e-5
    )
    assert compute_contrast_loss(torch.stack([inconsistent, consistent])) == pytest.approx(
        log(1 + exp(1 + 8 * distance)) + 0.4, abs=1e-5
    )


def test_paper_recipe_drops_learning_rate_after_12_15_and_18_epochs():
    rates = [compute_learning_rate(IctRecipe.read("paper").schedule, epoch, epoch / 30) for epoch in (12, 13, 16, 19)]
    assert rates == pytest.approx([5e-4, 5e-5, 5e-6, 5e-7])


@pytest.fixture(scope="module")
def faces(data, face_detector):
    return FaceCache(data / "cache", face_detector).load_faces(load_identity_samples(data / "portraits"), 1, "people")


@pytest.mark.parametrize("seed", range(5))
def test_swap_face_keeps_donor_edges_and_target_colour(faces, seed):
    donor_face, target_face = faces
    image = swap_face(donor_face, target_face, np.random.default_rng(seed))
    assert np.array_equal(HEAD.align_face(image, target_face.landmarks)[:15], target_face.align_face(HEAD)[:15])
    swapped, target, donor = (
        crop[70:180, 60:164].astype(float)
        for crop in (
            TIGHT.align_face(image, target_face.landmarks),
            target_face.align_face(TIGHT),
            donor_face.align_face(TIGHT),
        )
    )
    assert np.abs((swapped - target).mean((0, 1))).max() < 5 < np.abs((donor - target).mean((0, 1))).max()

    def compute_edges(crop):
        return (crop[4:] - crop[:-4]).ravel()

    assert (
        np.corrcoef(compute_edges(swapped), compute_edges(donor))[0, 1]
        > np.corrcoef(compute_edges(swapped), compute_edges(target))[0, 1]
    )


def test_swap_batches_exchange_faces_only_after_ease_in(faces):
    stage = IctRecipe.read("smoke").model_copy(update={"swapping": Swapping(ease_in=0.5)})
    batches = SwapBatches(faces, HEAD, stage, 0, torch.eye(2))
    early, late = batches[0][1], batches[batches.step_count - 1][1]
    assert (early[:, 0] == early[:, 1]).all() and (late[:, 0] != late[:, 1]).all()
    assert torch.equal(late[0::2], late[1::2].flip(1))


def test_smoke_recipe_logs_validation_metrics_and_writes_checkpoint(smoke_run):
    scalars = read_scalars(smoke_run / "ict")
    assert {"verification/inner", "verification/outer", "auc/synthetic", "auc/ffpp/val"} < scalars.keys()
    network, origin = load_checkpoint(Ict, smoke_run / "ict.safetensors")
    assert network.bn.running_mean.abs().max() > 0
    assert IctRecipe.model_validate(origin["recipe"]) == IctRecipe.read("smoke")
    norms = network(torch.zeros(3, 112, 112, 3, dtype=torch.uint8)).norm(dim=-1)
    torch.testing.assert_close(norms, torch.ones(3, 2))


def test_ict_trains_on_two_processes(data, tmp_path):
    run_torchrun("train.ict", "smoke", *build_data_arguments(data, tmp_path), "--threads", "1")
    network, state = load_checkpoint(Ict, tmp_path / "ict.safetensors")[0], torch.load(tmp_path / "finishing/state.pt")
    assert state["step"] == 4 and torch.equal(network.cls_token, state["average"]["ict.cls_token"])


RECOGNISER_RECIPE = """
seed = 0
data = { people = ["portraits"], verification = "verification" }
architecture = { patch = 28, width = 32, layers = 1, heads = 2 }
objective = { distillation = 5, consistency = [0, 0] }
schedule = { steps = 2, batch_size = 4, learning_rate = 1e-3 }

[recogniser]
backbone = "test_vit"
depth = 1
rank = 2
crop_size = 48
schedule = { steps = 2, batch_size = 4, learning_rate = 1e-3 }
"""


def test_recogniser_embeddings_are_distilled_into_ict(data, tmp_path):
    (recipe := tmp_path / "recipe.toml").write_text(RECOGNISER_RECIPE)
    arguments = [str(recipe), *build_data_arguments(data, tmp_path), "--threads", "1"]
    ict.main([*arguments, "--stage", "recogniser"])
    assert not (tmp_path / "ict.safetensors").exists()
    assert "verification" in read_scalars(tmp_path / "recogniser")
    ict.main(arguments)
    embeddings = normalize(load_file(tmp_path / "recogniser.safetensors")["embeddings"].float())
    targets = load_file(tmp_path / "ict/targets.safetensors")["targets"]
    assert targets.shape == (2, 32)
    torch.testing.assert_close(targets @ targets.T, embeddings @ embeddings.T)
    losses = {name: values[1] for name, values in read_scalars(tmp_path / "ict").items() if name.startswith("loss/")}
    assert losses["loss/total"] == pytest.approx(losses["loss/identity"] + 5 * losses["loss/distillation"])
    assert IctRecipe.model_validate(read_origin(tmp_path / "ict.safetensors")["recipe"]).recogniser.rank == 2


def test_recogniser_stage_requires_recogniser_table(data, tmp_path, capsys):
    with pytest.raises(SystemExit):
        ict.main(["smoke", *build_data_arguments(data, tmp_path), "--stage", "recogniser"])
    assert "no stage 'recogniser'" in capsys.readouterr().err


def test_recogniser_head_initialisation_separates_people_despite_larger_noise():
    torch.manual_seed(0)
    role = IctRecipe.read("gpu").recogniser.model_copy(update={"backbone": "test_vit", "depth": 1, "crop_size": 32})
    network, labels = Recogniser(role.build_architecture(HEAD), 4, 5).eval(), torch.arange(400) % 5
    shared_noise = 10 * torch.randn(400, 3) @ torch.randn(3, network.feature_width)
    features = torch.randn(5, network.feature_width)[labels] + shared_noise + 0.1 * torch.randn_like(shared_noise)
    network.initialise_head(features, [list(range(label, 400, 5)) for label in range(5)], labels)
    embeddings = network.projection(network.feature_norm(features))
    assert torch.equal((embeddings @ normalize(network.centres).T).argmax(1), labels)


def test_class_means_follow_interleaved_face_indices():
    assert compute_class_means(torch.tensor([[1.0], [10], [3]]), [[0, 2], [1]]).tolist() == [[2], [10]]


def test_align_embeddings_undoes_a_rotation(faces):
    torch.manual_seed(0)
    network = Ict(IctRecipe.read("smoke").architecture).eval()
    expected = network(stack_crops(faces, HEAD))[:, 0].detach()
    rotated = expected @ torch.linalg.qr(torch.randn(32, 32)).Q
    torch.testing.assert_close(
        align_embeddings(rotated, network, faces, torch.device("cpu")), expected, atol=1e-3, rtol=0
    )


@pytest.fixture(scope="module")
def released_state():
    """A state dict in the released layout. The real file has not been tried."""
    layers = {"attn.qkv": (1152, 384), "attn.proj": (384, 384), "mlp.fc1": (1536, 384), "mlp.fc2": (384, 1536)}
    layers |= {"norm1": (384,), "norm2": (384,)}
    layers = {f"blocks.{number}.{name}": shape for number in range(12) for name, shape in layers.items()}
    layers |= {"patch_embed.proj": (384, 3, 8, 8), "norm": (384,), "bn": (384,)}
    shapes = {"cls_token": (1, 1, 384), "outer_token": (1, 1, 384), "pos_embed": (1, 198, 384)}
    shapes |= {"bn.running_mean": (384,), "bn.running_var": (384,), "bn.num_batches_tracked": ()}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    torch.manual_seed(0)
    return {name: torch.rand(shape) for name, shape in shapes.items()}


def convert_checkpoint(model, directory):
    torch.save({"epoch": 29, "model": model}, directory / "released.pth")
    ict_released.main([str(directory / "released.pth"), "--out", str(directory / "ict.safetensors")])
    return load_checkpoint(Ict, directory / "ict.safetensors")[0]


def test_converter_keeps_every_weight(released_state, tmp_path):
    network = convert_checkpoint(released_state, tmp_path)
    assert network.blocks[0].attn.num_heads == 12
    assert all(torch.equal(value, released_state[name].to(value.dtype)) for name, value in network.state_dict().items())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"outer_token": None}, "outer_token"),
        ({"head.weight": torch.zeros(2, 384)}, "head.weight"),
        ({"pos_embed": torch.zeros(1, 197, 384)}, "pos_embed"),
        ({"cls_token": Swapping()}, "tensors alone"),
    ],
)
def test_converter_rejects_other_layouts(released_state, tmp_path, capsys, change, cause):
    with pytest.raises(SystemExit):
        convert_checkpoint(
            {name: value for name, value in (released_state | change).items() if value is not None}, tmp_path
        )
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "ict.safetensors").exists()
