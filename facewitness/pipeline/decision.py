"""Aggregate observations into a verdict for each face and for the file. A face in an image is a track of length 1."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from facewitness.bundle.registry import get_signal_specs
from facewitness.faces.quality import HEAD_CUT_OFF
from facewitness.media import MediaInfo
from facewitness.pipeline.compression import is_heavily_compressed
from facewitness.pipeline.observation import FaceObservation
from facewitness.pipeline.tracking import FRAGMENT, Track
from facewitness.results import PARTLY_READ, Claim, FaceResult, Provenance, Result, TimelinePoint, Verdict
from facewitness.scoring.aggregation import find_spans, pool_log_odds, smooth_scores
from facewitness.scoring.calibration import GENERATED_SIGNAL, Calibration, compute_probability
from facewitness.scoring.verdicts import classify_evidence

SCORE_DECIMALS = 4
MIN_PROMINENCE_FRACTION = 0.5  # of the most prominent track; unjudged tracks that reach it block clearing the file
HEAVY_COMPRESSION = "The file is heavily compressed, which can erase the signs of forgery. Look for a better copy."
FRAMES_DISAGREE = "Cannot tell who this is: the comparison changes from one moment to the next."
NOT_COMPARED = "Cannot tell who this is: a comparison needs a clear view of the whole head."


@dataclass(frozen=True)
class _ScoredTrack:
    """A track with the log-likelihood ratios of its judged frames. Nothing here depends on the prior."""

    observations: Track
    judged: Track
    match: str | None
    raw_ratios: list[float]
    ratios: list[float]
    """After smoothing."""
    pooled_ratio: float | None
    """None if no frame is judged."""

    @property
    def prominence(self) -> int:
        return compute_prominence(self.observations)

    @property
    def mean_area(self) -> float:
        return self.prominence / len(self.observations)


def build_file_result(
    path: str | None,
    tracks: Sequence[Track],
    calibration: Calibration,
    prior: float,
    duration: float | None = None,
    decode_errors: Sequence[str] = (),
    *,
    smooth: bool = True,
    provenance: Provenance | None = None,
    info: MediaInfo | None = None,
    has_claim: bool = False,
) -> Result:
    """Build the result of one file. `duration` is None for an image; `decode_errors` describe undecoded parts.

    `smooth` is False for animations and pages, where averaging with its neighbours would hide one forged frame.
    """
    is_video = duration is not None
    cautions = [f"The file {PARTLY_READ}: {error}." for error in decode_errors]
    if tracks and info and is_heavily_compressed(info):
        cautions.append(HEAVY_COMPRESSION)
    result = Result(
        path, "video" if is_video else "image", "no_face", cautions=cautions, duration=duration, provenance=provenance
    )
    if not tracks:
        return result

    def decide_verdict(subject: Sequence[_ScoredTrack]) -> tuple[Verdict, float]:
        return _decide_verdict(subject, result, calibration, prior)

    scored_tracks = [_score_track(track, calibration, smooth) for track in tracks]
    faces = [
        _build_face_result(track, *decide_verdict([track]), calibration, prior, is_video) for track in scored_tracks
    ]
    faces = [_add_comparison(face, track, has_claim) for face, track in zip(faces, scored_tracks, strict=True)]
    verdict, probability = decide_verdict(scored_tracks)
    result = replace(result, status="ok", verdict=verdict, probability=probability, faces=faces)
    top_face = max(faces, key=lambda face: (face.manipulation is not None, face.probability))
    return replace(result, manipulation=top_face.manipulation) if verdict is Verdict.LIKELY_FORGED else result


def compute_prominence(track: Track) -> int:
    """Return the sum of the box areas over all frames of `track`."""
    return sum(max(1, observation.box[2] * observation.box[3]) for observation in track)


def _decide_verdict(
    tracks: Sequence[_ScoredTrack], file: Result, calibration: Calibration, prior: float
) -> tuple[Verdict, float]:
    """Return the verdict and the probability of one face, or of the whole `file`. Every verdict comes from here."""
    judged = [(track.pooled_ratio, track.prominence) for track in tracks if track.pooled_ratio is not None]
    if not judged:
        return Verdict.INCONCLUSIVE, prior
    ratios, prominences = zip(*judged, strict=True)
    pooled_ratio = pool_log_odds(ratios, calibration.tail, prominences)
    verdict = classify_evidence(pooled_ratio, calibration, prior)
    if verdict is Verdict.NO_SIGN_OF_FORGERY and not _can_clear(tracks, file, calibration):
        verdict = Verdict.INCONCLUSIVE
    return verdict, round(float(compute_probability(pooled_ratio, prior)), SCORE_DECIMALS)


def _can_clear(tracks: Sequence[_ScoredTrack], file: Result, calibration: Calibration) -> bool:
    """The invariant of `no_sign_of_forgery`: all that a viewer would see was examined, and no part of it is suspect.

    It has no `prior` parameter, because clearing depends on the evidence alone.
    """
    if file.cautions or (file.provenance and file.provenance.declares_ai):
        return False
    subject = max(tracks, key=lambda track: track.prominence)
    unjudged = [track for track in tracks if not track.judged]
    if sum(track.prominence for track in unjudged) >= MIN_PROMINENCE_FRACTION * subject.prominence:
        return False
    if any(track.mean_area >= MIN_PROMINENCE_FRACTION * subject.mean_area for track in unjudged):
        return False
    for track in tracks:
        if track.pooled_ratio is None:
            continue
        fragment_ratios = [
            replace(observation, quality_issues=[]).compute_log_likelihood_ratio(calibration, None)
            for observation in track.observations
            if observation.quality_issues == [FRAGMENT]
        ]
        if (
            2 * len(track.judged) < len(track.observations)
            or classify_evidence(max(track.raw_ratios), calibration) is Verdict.LIKELY_FORGED
            or classify_evidence(max([track.pooled_ratio, *fragment_ratios]), calibration)
            is not Verdict.NO_SIGN_OF_FORGERY
        ):
            return False
    return True


def _score_track(track: Track, calibration: Calibration, smooth: bool) -> _ScoredTrack:
    judged = [observation for observation in track if not observation.quality_issues]
    match = _find_majority([observation.match for observation in judged if observation.comparison])
    raw_ratios = [observation.compute_log_likelihood_ratio(calibration, match) for observation in judged]
    ratios = smooth_scores(list(map(_round_time, judged)), raw_ratios).tolist() if smooth else raw_ratios
    pooled_ratio = pool_log_odds(ratios, calibration.tail) if judged else None
    return _ScoredTrack(track, judged, match, raw_ratios, ratios, pooled_ratio)


def _build_face_result(
    track: _ScoredTrack, verdict: Verdict, probability: float, calibration: Calibration, prior: float, is_video: bool
) -> FaceResult:
    peak = track.judged[int(np.argmax(track.ratios))] if track.judged else track.observations[0]
    manipulation = calibration.classify_manipulation(peak.get_valid_signals(track.match))
    face = FaceResult(
        peak.box,
        verdict,
        probability,
        _average_signals(track.judged or track.observations, calibration),
        track.match,
        _list_cautions(track.observations, track.judged),
        judged=bool(track.judged),
        manipulation=manipulation if verdict is Verdict.LIKELY_FORGED else None,
    )
    if not is_video:
        return face
    flagged = [classify_evidence(ratio, calibration, prior) is Verdict.LIKELY_FORGED for ratio in track.ratios]
    probabilities = compute_probability(track.ratios, prior).round(SCORE_DECIMALS).tolist()
    return replace(
        face,
        time=_round_time(peak),
        suspect_spans=find_spans(list(map(_round_time, track.judged)), flagged),
        timeline=_build_timeline(track.observations, probabilities),
    )


def _round_time(observation: FaceObservation) -> float:
    return round(observation.time, 3)


def _average_signals(observations: Track, calibration: Calibration) -> dict[str, float | None]:
    """Return each registered signal's mean over the observations that have it, or None if none does."""
    means: dict[str, float | None] = {}
    for name in get_signal_specs():
        scores = [observation.signals[name] for observation in observations if name in observation.signals]
        means[name] = round(float(np.mean(scores)), SCORE_DECIMALS) if scores else None
    generated = calibration.compute_generated_signal(means)
    return means | {GENERATED_SIGNAL: None if generated is None else round(generated, SCORE_DECIMALS)}


def _build_timeline(track: Track, judged_probabilities: Sequence[float]) -> list[TimelinePoint]:
    remaining = iter(judged_probabilities)
    return [
        TimelinePoint(
            _round_time(observation), observation.box, None if observation.quality_issues else next(remaining)
        )
        for observation in track
    ]


def _find_majority[T](votes: Sequence[T]) -> T | None:
    """Return the value of over half of `votes`. This thresholds a track's median score, so one frame cannot decide."""
    return next((value for value, count in Counter(votes).items() if 2 * count > len(votes)), None)


def _add_comparison(face: FaceResult, track: _ScoredTrack, has_claim: bool) -> FaceResult:
    """Add the majority's claim, and the most frequent finding that agrees with it and with the track's match."""
    comparisons = [observation.comparison for observation in track.judged if observation.comparison]
    claim: Claim | None = None
    if has_claim:
        votes: list[Claim] = [comparison.claim or "cannot_tell" for comparison in comparisons]
        claim = _find_majority(votes) or "cannot_tell"
    findings = Counter(
        comparison.finding for comparison in comparisons if (comparison.match, comparison.claim) == (face.match, claim)
    )
    default = FRAMES_DISAGREE if comparisons else NOT_COMPARED if has_claim else None
    return replace(face, claim=claim, comparison=max(findings, key=findings.__getitem__) if findings else default)


def _list_cautions(track: Track, judged: Track) -> list[str]:
    issue_counts = Counter(issue for observation in track for issue in observation.quality_issues)
    if not judged:
        return [*issue_counts]
    cautions = [f"In {count} of {len(track)} frames: {issue}" for issue, count in issue_counts.items()]
    specs = get_signal_specs()
    requires_head = any(specs[name].requires_head for name in judged[0].signals)
    if requires_head and not any(observation.head_in_frame for observation in judged):
        cautions.append(HEAD_CUT_OFF)
    return cautions
