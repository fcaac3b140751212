import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from facewitness.datasets.face_cache import FaceCache
from facewitness.datasets.loaders import load_identity_samples
from facewitness.faces import TIGHT
from train.augment import augment_crop, augment_crops, transcode_image
from train.blending import blend_decoded, self_blend
from train.masks import create_blending_mask
from train.morphs import morph_face
from train.swaps import DonorPool

seeds = st.integers(0, 2**32)


@given(seeds, st.booleans())
def test_self_blend_changes_only_the_face(astronaut, landmarks, seed, swap):
    genuine, forged = self_blend(astronaut[:240, :340], landmarks, np.random.default_rng(seed), swap=swap)
    changed = (genuine != forged).any(2)
    assert changed.sum() > 300
    changed[50:200, 160:290] = False
    assert not changed.any()


@given(seeds)
def test_swap_masks_cover_the_features_and_all_masks_the_mouth(landmarks, seed):
    def compute_mean_alpha(points, swap):
        x, y = points.round().astype(int).T
        return create_blending_mask((240, 340), landmarks, np.random.default_rng(seed), swap=swap)[y, x].mean()

    assert compute_mean_alpha(landmarks, swap=True) > 0.55  # the mouth's corners may lie outside the tightest outline
    assert compute_mean_alpha(landmarks[3:].mean(0), swap=False) > 0.9


@given(seeds)
def test_augment_crop_samples_same_parameters_for_same_seed(astronaut, landmarks, seed):
    image = astronaut[:240, :340]
    first, second, other = (
        augment_crop(pixels, landmarks, TIGHT, np.random.default_rng(rng_seed)).astype(int)
        for pixels, rng_seed in ((image, seed), (image ^ 1, seed), (image, seed + 1))
    )
    assert first.shape == (224, 224, 3)
    assert np.abs(first - second).mean() < 6 < np.abs(first - other).mean()


@given(seeds)
def test_morph_changes_face_but_not_brightness_or_corners(data, face_detector, seed):
    faces = FaceCache(data / "cache", face_detector).load_faces(
        load_identity_samples(data / "portraits"), 1, "portraits"
    )
    genuine, forged = morph_face(faces[0], DonorPool(faces), np.random.default_rng(seed))
    difference = forged.astype(int) - genuine
    changed = difference.any(2)
    assert changed.mean() > 0.1 and not changed[:: len(changed) - 1, :: changed.shape[1] - 1].any()
    assert abs(difference[changed].mean()) < 6


@settings(max_examples=10)
@given(seeds)
def test_augment_crops_returns_the_same_view_at_each_size(astronaut, landmarks, seed):
    crops = [TIGHT, TIGHT.model_copy(update={"size": 112})]
    views = augment_crops(astronaut[:240, :340], landmarks, crops, np.random.default_rng(seed))
    for crop, view in zip(crops, views, strict=True):
        assert np.array_equal(view, augment_crop(astronaut[:240, :340], landmarks, crop, np.random.default_rng(seed)))


@settings(max_examples=10)
@given(seeds)
def test_transcode_image_keeps_landmarks_on_the_face(astronaut, landmarks, seed):
    transcoded = TIGHT.align_face(*transcode_image(astronaut[:240, :340], landmarks, np.random.default_rng(seed)))
    assert 0 < np.abs(transcoded.astype(int) - TIGHT.align_face(astronaut, landmarks)).mean() < 7


@settings(max_examples=10)
@given(seeds, st.booleans())
def test_blend_decoded_takes_only_the_inner_face_from_the_reconstruction(astronaut, landmarks, seed, swap):
    image = astronaut[:240, :340]
    genuine, forged = blend_decoded(image, np.zeros_like(image), landmarks, np.random.default_rng(seed), swap=swap)
    x, y = landmarks[3:].mean(0).round().astype(int)
    assert forged[y, x].max() < 30 < genuine[y, x].max()
    assert np.array_equal(forged[:40], genuine[:40])
