"""Faces that are cut by the image border or occluded are not judged."""

import numpy as np
import pytest

CUT_OFF = "The edge of the picture cuts off too much of the face to judge it."
HIDDEN = "Too much of the face is hidden to judge it."


@pytest.mark.parametrize("region", [np.s_[:, 218:], np.s_[:, :226], np.s_[:, :238], np.s_[:135], np.s_[102:]])
def test_face_cut_by_image_border_is_not_judged(detector, astronaut, region):
    (face,) = detector.scan(astronaut[region]).faces
    assert (face.judged, face.cautions) == (False, [CUT_OFF])


@pytest.mark.parametrize("region", [np.s_[78:168, 182:268], np.s_[:, 180:], np.s_[60:]])
def test_tight_crop_with_all_features_is_judged(detector, astronaut, region):
    (face,) = detector.scan(astronaut[region]).faces
    assert face.judged


@pytest.mark.parametrize("region", [np.s_[:, :232], np.s_[122:]])
def test_mostly_occluded_face_is_not_judged(detector, astronaut, region):
    image = astronaut.copy()
    image[region] = (90, 110, 140)
    (face,) = detector.scan(image).faces
    assert not face.judged and HIDDEN in face.cautions
