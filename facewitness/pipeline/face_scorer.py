"""Compute the signals of detected faces. Scanning, evaluation, calibration and the benchmarks all use this scorer."""

from collections.abc import Collection, Mapping, Sequence
from typing import Self, cast

from facewitness.bundle import Bundle
from facewitness.bundle.registry import EMBEDDINGS_OUTPUT, FEATURES_OUTPUT, TEACHER_NETWORKS
from facewitness.faces import Face
from facewitness.faces.quality import Quality, is_head_in_frame
from facewitness.media import RgbImage
from facewitness.pipeline.observation import FaceEvidence, FaceObservation
from facewitness.runtime.interface import Outputs
from facewitness.runtime.predictors import CdcPredictor, IctPredictor, Predictor, open_predictors
from facewitness.scoring.gallery import Gallery
from facewitness.scoring.identity import IdentityThresholds
from facewitness.utils.concurrency import parallel_map


class FaceScorer:
    """Runs `predictors` concurrently, and applies the quality gate. Comparing with a gallery requires `thresholds`."""

    def __init__(self, predictors: Mapping[str, Predictor], thresholds: IdentityThresholds | None = None) -> None:
        self.predictors, self.thresholds = predictors, thresholds
        self.cdc = cast(CdcPredictor, predictors["cdc"])
        self.ict = cast(IctPredictor | None, predictors.get("ict"))

    @classmethod
    def from_bundle(cls, bundle: Bundle, backend: str) -> Self:
        manifest = bundle.manifest
        return cls(
            open_predictors(bundle.directory, manifest.entries, backend, manifest.sha256), manifest.identity_scale
        )

    def score_faces(
        self,
        faces: Sequence[tuple[RgbImage, Face]],
        gallery: Gallery | None = None,
        time: float = 0,
        skipped_networks: Collection[str] = (),
    ) -> list[FaceEvidence]:
        """Score each face in its image. CDC cannot be in `skipped_networks`, and teachers skip unjudged faces."""
        if not faces:
            return []
        cdc_crops = [self.cdc.crop.align_face(image, face.landmarks) for image, face in faces]
        issues = [
            Quality.from_crop(face.box[2], face.landmarks, crop, image).list_quality_issues()
            for (image, face), crop in zip(faces, cdc_crops, strict=True)
        ]

        def run_network(name: str) -> tuple[dict[int, RgbImage], Outputs]:
            """Return the crops that were scored, by index into `faces`, and the outputs in the same order."""
            crops = {
                index: cdc_crops[index]
                if name == "cdc"
                else self.predictors[name].crop.align_face(image, face.landmarks)
                for index, (image, face) in enumerate(faces)
                if not (name in TEACHER_NETWORKS and issues[index])
            }
            return crops, self.predictors[name].predict([*crops.values()]) if crops else {}

        names = [name for name in self.predictors if name not in skipped_networks]
        face_crops: list[dict[str, RgbImage]] = [{} for _ in faces]
        face_signals: list[dict[str, float]] = [{} for _ in faces]
        embeddings, features = None, None
        for name, (crops, outputs) in zip(names, parallel_map(run_network, names), strict=True):
            embeddings = outputs.get(EMBEDDINGS_OUTPUT, embeddings)
            features = outputs.get(FEATURES_OUTPUT, features)
            scores = self.predictors[name].compute_signals(outputs)
            for row, (index, crop) in enumerate(crops.items()):
                face_crops[index][name] = crop
                face_signals[index] |= {signal: float(values[row]) for signal, values in scores.items()}

        evidence = []
        for index, (image, face) in enumerate(faces):
            head_in_frame = not issues[index] and is_head_in_frame(image, face.landmarks)
            observation = FaceObservation(time, face.clip_box(image), face_signals[index], issues[index], head_in_frame)
            face_embeddings = None if embeddings is None else embeddings[index]
            if gallery and self.thresholds and face_embeddings is not None:
                observation = observation.with_comparison(gallery.compare(face_embeddings, self.thresholds))
            face_features = None if features is None or issues[index] else features[index].copy()  # frees the batch
            evidence.append(FaceEvidence(observation, face_crops[index], face_embeddings, features=face_features))
        return evidence
