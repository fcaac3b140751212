"""Infer each sample's person from its file name.

A public data set's naming rule applies only if the set as a whole follows it: `IMG_0001.jpg` alone also fits LFW's
pattern, and `screenshot_1.jpg` fits DFDC's.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from facewitness.datasets.sample import Sample

FACEFORENSICS, DFDC = "faceforensics", "dfdc"
FACEFORENSICS_METHODS = frozenset({"deepfakes", "face2face", "faceswap", "faceshifter", "neuraltextures"})
MIN_DISTINCT_NAMES = 10
MIN_MATCH_FRACTION = 0.9  # tolerates a few stray files in a copy of a data set


@dataclass(frozen=True)
class NamingRule:
    dataset: str
    pattern: str
    """Matches a file's stem. The group `person` is required; `video` is the stem without a frame number."""
    is_distinctive: Callable[[Sequence[Sample]], bool] = lambda _: True
    """For a pattern that other files can fit by chance: whether the matching samples identify the data set."""

    def match_sample(self, sample: Sample) -> re.Match[str] | None:
        return re.fullmatch(self.pattern, sample.file.stem)

    def matches_dataset(self, samples: Sequence[Sample]) -> bool:
        """Only the forgeries must match, if there are any: genuine files often come from another source."""
        candidates = [sample for sample in samples if sample.forged] or samples
        matching = [sample for sample in candidates if self.match_sample(sample)]
        return len(matching) >= MIN_MATCH_FRACTION * len(candidates) and self.is_distinctive(matching)

    def annotate_sample(self, sample: Sample) -> Sample:
        if not (match := self.match_sample(sample)):
            return sample
        is_frame = "video" in match.groupdict() and match["video"] != sample.file.stem
        return replace(
            sample,
            person=sample.person or match["person"],
            dataset=self.dataset,
            original_id=match["person"],
            parent_video=match["video"] if is_frame else "",
        )


def _is_faceforensics(samples: Sequence[Sample]) -> bool:
    """True for several of its method names, or for `TARGET_SOURCE` names in which each target has one source."""
    methods = {sample.method.lower() for sample in samples}
    if len(methods) > 1 and methods <= FACEFORENSICS_METHODS:
        return True
    stems = {sample.file.stem for sample in samples}
    is_paired = all(sample.forged and "_" in sample.file.stem for sample in samples)
    return is_paired and len({stem[:3] for stem in stems}) == len({stem[4:] for stem in stems}) == len(stems)


def _is_celeb_df(samples: Sequence[Sample]) -> bool:
    return any(sample.file.stem.startswith("id") for sample in samples)


def _is_dfdc(samples: Sequence[Sample]) -> bool:
    """True if there are many different ten-letter identifiers, as random ones are, or forgeries name originals."""
    if len({sample.file.stem[:10] for sample in samples}) >= MIN_DISTINCT_NAMES:
        return True
    return all(re.match("[a-z]{10}_[a-z]{10}_", sample.file.stem) for sample in samples)


def _is_lfw(samples: Sequence[Sample]) -> bool:
    """True for genuine images of many people, most of whom have a first name and a surname."""
    names = {sample.file.stem[:-5] for sample in samples if not sample.forged}
    return len(names) >= MIN_DISTINCT_NAMES and 2 * sum("_" in name for name in names) > len(names)


FACEFORENSICS_RULE = NamingRule(FACEFORENSICS, r"(?P<person>\d{3})(_\d{3})?", _is_faceforensics)
DFD_RULE = NamingRule("dfd", r"(?P<person>\d\d)(_\d\d)?__.+")
CELEB_DF_RULE = NamingRule(
    "celeb-df", r"(?P<video>(?P<person>id\d\d?(?=_)|\d{5}(?=_f|$))((_id\d+)?_\d{4})?)(_f\d+)?", _is_celeb_df
)
NAMING_RULES = (
    FACEFORENSICS_RULE,
    DFD_RULE,
    CELEB_DF_RULE,
    NamingRule("fakeavceleb", r"(?P<person>id\d{5})_.+"),
    NamingRule("hidf", r"(?P<person>c\d{5})(_c\d{5})?"),
    NamingRule(DFDC, r"([a-z]{10}_)?(?P<person>[a-z]{10})(_\d+)?", _is_dfdc),
    NamingRule("lfw", r"(?P<person>[A-Z].*)_0\d{3}", _is_lfw),
    NamingRule("", r"(?P<video>(?P<person>\d+))_f\d+"),  # frames of numbered videos
)


def assign_people(samples: Sequence[Sample], rule: NamingRule | None = None) -> list[Sample]:
    """Set `person` where it is empty, by `rule` or by the first of `NAMING_RULES` that `samples` follow.

    Without a rule, files share a person if they have the same stem in different classes, or if one is named `N` and
    the other `N_...` for a number `N`.
    """
    if samples and (rule := rule or next((rule for rule in NAMING_RULES if rule.matches_dataset(samples)), None)):
        samples = [rule.annotate_sample(sample) for sample in samples]
    stems = {sample.file.stem for sample in samples}
    stem_counts = Counter((sample.method, sample.file.stem) for sample in samples)

    def get_default_person(sample: Sample) -> str:
        stem = sample.file.stem
        if stem_counts[sample.method, stem] > 1:  # such as alice/1.jpg and bob/1.jpg
            return f"{sample.file.parent.name}/{stem}"
        prefix = stem.partition("_")[0]
        return prefix if prefix.isdigit() and prefix in stems else stem

    return [sample if sample.person else replace(sample, person=get_default_person(sample)) for sample in samples]
