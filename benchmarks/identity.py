"""Metrics of ICT and of reference matching."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from benchmarks.context import LFW, BenchmarkContext, Row, build_auc_row, build_mean_auc_row, build_rate_row, build_row
from facewitness import ReferenceSet, Verdict
from facewitness.datasets.face_cache import CachedFace
from facewitness.datasets.loaders import load_identity_samples, load_labelled_samples, load_verification_pairs
from facewitness.datasets.sample import Sample
from facewitness.evaluation import metrics
from facewitness.evaluation.fit_identity import Trials
from facewitness.faces import HEAD
from facewitness.media import RgbImage, open_video
from facewitness.references.enrolment import FRAMES_PER_VIDEO
from facewitness.scoring.calibration import compute_probability
from facewitness.scoring.gallery import Comparison, Gallery
from facewitness.scoring.identity import REGIONS, compute_distance
from train.swaps import DonorPool, swap_face

SAME_CLIP_DATASET, PORTRAITS, CELEBA = "bench/hidf", "portraits", "identities/celeba-1.zip"
CELEB_DF, STUDIO_PREFIX, MAX_CLAIMED_PEOPLE = "bench/celebdf", "london", 20


def measure_verification(context: BenchmarkContext) -> Iterator[Row]:
    dataset = context.get_predictions(LFW)
    embeddings = dict(zip((sample.file.name for sample in dataset.samples), dataset.embeddings, strict=True))
    all_pairs = load_verification_pairs(context.data_directory / LFW / "pairs.csv")
    pairs = [pair for pair in all_pairs if {*pair[:2]} <= embeddings.keys()]
    distances = np.array([compute_distance(embeddings[first], embeddings[second]) for first, second, _ in pairs])
    for region, region_distances in zip(REGIONS, distances.T, strict=True):
        accuracy = metrics.compute_verification_accuracy(region_distances, [label for *_, label in pairs])
        yield build_rate_row(f"verification of pairs, {region} token", LFW, accuracy, [False] * len(pairs))


def measure_auc_without_references(context: BenchmarkContext) -> Iterator[Row]:
    datasets = map(context.get_test_predictions, context.held_out.swaps)
    scores = {dataset.name: (dataset.samples, dataset.signals["ict"]) for dataset in datasets}
    yield from (build_auc_row("auc of ICT", name, *scores[name]) for name in scores)
    yield build_mean_auc_row("auc of ICT", "mean of these", list(scores.values()))


def measure_same_clip_references(context: BenchmarkContext) -> Iterator[Row]:
    """Enrol each person from the first second of their genuine clip, and score the last second of every clip."""
    references, probes = ReferenceSet(), []
    for sample in load_labelled_samples(context.data_directory / SAME_CLIP_DATASET):
        first_frames, last_frames = _sample_first_and_last_second(sample)
        if not sample.forged:
            context.detector.enrol(references, sample.person, first_frames)
        if sample.is_test_split:
            probes += [(sample, frame) for frame in last_frames]
    results = [(sample, context.detector.scan(frame, references=references)) for sample, frame in probes]
    samples, faces = zip(*((sample, result.faces[0]) for sample, result in results if result.faces), strict=True)
    scores = [face.signals["ict_ref"] for face in faces]
    yield build_auc_row("auc of ICT-Ref, same clip", SAME_CLIP_DATASET, samples, scores)


def measure_other_image_references(context: BenchmarkContext) -> Iterator[Row]:
    """Compare each image with its person's other images: unmodified, and with a synthetic face swap."""
    ict, thresholds, calibration = context.detector.ict, context.detector.scorer.thresholds, context.fit_without(LFW)
    assert ict and thresholds
    dataset, rng = context.get_test_predictions(LFW), np.random.default_rng(0)
    trials, donors = Trials.from_predictions(dataset), DonorPool(dataset.faces)
    probes, scores = trials.probes, []
    for probe, genuine in zip(probes.faces, probes.embeddings, strict=True):
        mated = dataset.select_rows(
            [face.sample.person == probe.sample.person and face is not probe for face in dataset.faces]
        )
        gallery = Gallery(range(len(mated.faces)), mated.people.tolist(), mated.embeddings)
        swapped_image = swap_face(donors.select_similar(probe, rng), probe, rng)
        (forged,) = ict.compute_embeddings([ict.crop.align_face(swapped_image, probe.landmarks)])
        scores += [gallery.compare(embeddings, thresholds).score for embeddings in (genuine, forged)]
    labels = [False, True] * len(probes.faces)
    auc = metrics.compute_auc_interval(scores, labels, np.repeat(probes.people, 2))
    yield build_row("auc of ICT-Ref, other photos, synthetic swaps", LFW, auc, labels)
    yield build_rate_row("enrolled people who are named", LFW, trials.find_matches(thresholds), probes.forged.tolist())
    matched = trials.get_matched_set(thresholds)
    probabilities = compute_probability(matched.compute_log_likelihood_ratios(calibration))
    flagged = [calibration.get_verdict(probability) == Verdict.LIKELY_FORGED for probability in probabilities]
    yield build_rate_row("named people likely_forged", LFW, flagged, matched.forged.tolist())


def measure_false_matches(context: BenchmarkContext) -> Iterator[Row]:
    """Measure how often a gallery of random images of other people matches an impostor, by its threshold alone."""
    ict, thresholds = context.detector.ict, context.detector.scorer.thresholds
    assert ict and thresholds and thresholds.template
    lfw = context.get_predictions(LFW)
    groups, faces = {LFW: (lfw.embeddings, lfw.people)}, {LFW: lfw.faces}
    for name in (PORTRAITS, CELEBA):
        samples = load_identity_samples(context.data_directory / name)
        faces[name] = context.face_cache.load_faces(samples, context.recipe.data.frames_per_video, name)
        embeddings = ict.compute_embeddings([face.align_face(ict.crop) for face in faces[name]])
        groups[name] = embeddings, np.array([face.sample.person for face in faces[name]])
    in_studio = [
        face.sample.is_test_split and face.sample.person.startswith(STUDIO_PREFIX) for face in faces[PORTRAITS]
    ]
    subsets = {f"darkest tenth of {name}": (name, _select_darkest_decile(faces[name])) for name in (LFW, PORTRAITS)}
    subsets["one studio"] = PORTRAITS, np.array(in_studio)
    groups |= {title: (groups[name][0][mask], groups[name][1][mask]) for title, (name, mask) in subsets.items()}
    for probe_name, gallery_name in [
        (LFW, LFW),
        (PORTRAITS, PORTRAITS),
        (LFW, CELEBA),
        *((name, name) for name in subsets),
    ]:
        (probes, probe_people), (gallery, gallery_people) = groups[probe_name], groups[gallery_name]
        similarities = thresholds.compute_similarities(probes, gallery).max(0)
        is_same_person = probe_people[:, None] == gallery_people
        impostor_similarities = np.where(is_same_person, -np.inf, similarities)
        for size in (1, 30, len(gallery)):
            pair_rates = (impostor_similarities > thresholds.template.compute_match_threshold(size)).mean(1)
            rates = pair_rates > 0 if size == len(gallery) else 1 - (1 - pair_rates) ** size
            metric = f"impostors named by {size} photos of {gallery_name}"
            yield build_rate_row(metric, probe_name, rates, [False] * len(probes))
        if probe_name == gallery_name:
            is_mated = is_same_person & ~np.eye(len(probes), dtype=bool)
            has_mate, matches = is_mated.any(1), (similarities > thresholds.template.match_above) & is_mated
            rates = matches.sum(1)[has_mate] / is_mated.sum(1)[has_mate]
            yield build_rate_row("named by one other photo of theirs", probe_name, rates, [False] * len(rates))


def measure_identification(context: BenchmarkContext) -> Iterator[Row]:
    """Search all people with several genuine files for each test face: without its own file, and without its person."""
    thresholds = context.detector.scorer.thresholds
    assert thresholds
    for name, prefix in ((PORTRAITS, STUDIO_PREFIX), (CELEB_DF, ""), (LFW, "")):
        dataset = context.get_predictions(name)
        dataset = dataset.select_rows(
            dataset.head_in_frame & ~dataset.forged & np.char.startswith(dataset.people, prefix)
        )
        people, files = dataset.people, np.array([str(sample.media_key) for sample in dataset.samples])
        is_enrolled = np.array([len({*files[people == person]}) > 1 for person in people])
        outcomes: dict[str, list[tuple[str, bool]]] = defaultdict(list)
        for row in np.flatnonzero([sample.is_test_split for sample in dataset.samples]):
            for kind, mask in (("impostors", people != people[row]), ("mated probes", files != files[row])):
                if kind == "impostors" or is_enrolled[row]:
                    rows = np.flatnonzero(is_enrolled & mask)
                    gallery = Gallery(rows.tolist(), people[rows].tolist(), dataset.embeddings[rows])
                    match = gallery.compare(dataset.embeddings[row], thresholds).match
                    outcomes[kind].append(
                        (files[row], match is not None if kind == "impostors" else match == people[row])
                    )
        for kind, pairs in outcomes.items():
            metric = f"{kind} named by a set of {len({*people[is_enrolled]})} people"
            labels = [False] * len({file for file, _ in pairs})
            yield build_rate_row(metric, "one studio" if prefix else name, [named for _, named in pairs], labels)


def measure_claims(context: BenchmarkContext) -> Iterator[Row]:
    """Claim each test face as its own person, enrolled from their other files, and as every other enrolled person."""
    thresholds = context.detector.scorer.thresholds
    assert thresholds
    for name in (CELEB_DF, LFW):
        trials = Trials.from_predictions(context.get_predictions(name))
        rows = [*zip(trials.probes.samples, trials.probes.embeddings, trials.galleries, strict=True)]
        galleries = {gallery.claimed: gallery for sample, _, gallery in rows if not sample.forged}
        outcomes: dict[str, list[tuple[Sample, Comparison]]] = defaultdict(list)
        for sample, probe, gallery in rows:
            if not sample.is_test_split:
                continue
            if sample.forged:
                kind = "swap as the original person" if gallery.claimed == sample.person else "swap as the donor"
            else:
                kind = "mated probe"
                others = [other for person, other in galleries.items() if person != sample.person][:MAX_CLAIMED_PEOPLE]
                outcomes["impostor"] += [(sample, other.compare(probe, thresholds)) for other in others]
            outcomes[kind].append((sample, gallery.compare(probe, thresholds)))
        for kind, pairs in outcomes.items():
            labels = [*{sample.media_key: sample.forged for sample, _ in pairs}.values()]
            for claim in ("consistent", "cannot_tell", "different_person"):
                yield build_rate_row(f"{kind}: {claim}", name, [result.claim == claim for _, result in pairs], labels)
        if swaps := outcomes["swap as the original person"] + outcomes["swap as the donor"]:
            samples, results = zip(*outcomes["mated probe"], *swaps, strict=True)
            yield build_auc_row("auc of ICT-Ref, other videos", name, samples, [result.score for result in results])


def _select_darkest_decile(faces: Sequence[CachedFace]) -> np.ndarray:
    """Select by each person's cheek and nose brightness, which depends on lighting as well as on skin tone."""
    brightness = [np.median(cv2.cvtColor(face.align_face(HEAD)[58:72, 36:76], cv2.COLOR_RGB2GRAY)) for face in faces]
    _, person_ids = np.unique([face.sample.person for face in faces], return_inverse=True)
    means = (np.bincount(person_ids, brightness) / np.bincount(person_ids))[person_ids]
    return np.asarray(means < np.quantile(means, 0.1))


def _sample_first_and_last_second(sample: Sample) -> tuple[list[RgbImage], list[RgbImage]]:
    """Take as many frames of each second as enrolment takes of a video."""
    with open_video(sample.file) as video:
        frames = list(video.iter_frames())
    windows = (
        [frame for frame in frames if frame.time < 1],
        [frame for frame in frames if frame.time > frames[-1].time - 1],
    )
    first, last = ([frame.to_image() for frame in window[:: -(-len(window) // FRAMES_PER_VIDEO)]] for window in windows)
    return first, last
