"""Write a recipe's faces and pretrained backbones to DATA/packs: `python -m train.pack NETWORK RECIPE --data DIR`.

Training faces that nearly duplicate a face of the recipe's `watch` or `verification` sets are left out.
"""

import logging
from argparse import ArgumentParser
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from facewitness.datasets.face_cache import CachedFace, FaceCache
from facewitness.errors import DatasetError
from facewitness.runtime.face_detection import open_face_detector
from facewitness.utils.concurrency import parallel_map
from train.cdc_recipe import CdcRecipe
from train.cli import add_data_options, report_errors
from train.data_mix import Source
from train.duplicates import DuplicateFilter
from train.face_pack import PackedFace, get_pack_path, write_pack
from train.face_store import FaceStore
from train.ict_recipe import IctRecipe
from train.image_ops import decode_image, encode_image
from train.pretrained import pack_backbone
from train.recipe import AdapterRole
from train.run import read_recipe_argument

JPEG_QUALITY, WEBP_QUALITY = 94, 72

log = logging.getLogger("train")


@dataclass(frozen=True)
class RecipeInputs:
    sources: Sequence[Source]
    watched_names: Sequence[str]
    """The labelled sets that training faces must not duplicate."""
    validation_names: Sequence[str]
    adapter_roles: Sequence[AdapterRole | None]


def list_recipe_inputs(recipe: CdcRecipe | IctRecipe) -> RecipeInputs:
    if isinstance(recipe, CdcRecipe):
        roles = [recipe.teachers, recipe.large_teachers]
        return RecipeInputs(recipe.data.sources, recipe.data.watch, [recipe.data.validation], roles)
    mixes = [stage.contrast for stage in (recipe, recipe.refining, recipe.finishing) if stage and stage.contrast]
    sources = [*recipe.data.list_sources(), *(source for mix in mixes for source in mix.sources)]
    return RecipeInputs(sources, [recipe.data.verification, *recipe.data.watch], [], [recipe.recogniser])


def pack_recipe(inputs: RecipeInputs, store: FaceStore, webp_names: Collection[str]) -> None:
    """Existing packs are reused, so packing a second recipe removes the duplicates of both recipes' sets."""
    sources = {source.path: source for source in inputs.sources}
    if unknown_names := set(webp_names) - sources.keys():
        raise DatasetError(f"--webp expects sources of the recipe ({', '.join(sources)}), got {sorted(unknown_names)}")
    watched_faces = []
    for name in (*inputs.watched_names, *inputs.validation_names):
        faces = store.load_labelled(name)
        watched_faces += faces if name in inputs.watched_names else []
        _write_faces(store, name, faces, len(faces), use_webp=False)
    duplicate_filter = DuplicateFilter(watched_faces)
    for name, source in sources.items():
        faces = store.load_source(source)
        selected_faces = duplicate_filter.remove_duplicates(faces, source)
        if source.noisy_labels:  # such a forgery is judged against its original, so it is useless without one
            people = {face.sample.person for face in selected_faces if not face.sample.forged}
            selected_faces = [face for face in selected_faces if face.sample.person in people]
        _write_faces(store, name, selected_faces, len(faces), use_webp=name in webp_names)
    for role in inputs.adapter_roles:
        if role and role.weights:
            log.info("%s", pack_backbone(role, store.directory))


def _write_faces(store: FaceStore, name: str, faces: Sequence[CachedFace], total_count: int, *, use_webp: bool) -> None:
    if not faces:
        raise DatasetError(f"{name}: no face to pack, of {total_count} that were detected")
    path = get_pack_path(store.directory, name)
    write_pack(path, parallel_map(lambda face: encode_face(face, use_webp=use_webp), faces))
    log.info("%s: %d of %d faces, %.1f MB", path, len(faces), total_count, path.stat().st_size / 1e6)


def encode_face(face: CachedFace, *, use_webp: bool = False) -> PackedFace:
    """Return the face as JPEG or WebP. A face that is already packed is encoded again only to convert it to WebP."""
    if isinstance(face, PackedFace) and (not use_webp or face.content.startswith(b"RIFF")):
        return face
    codec = (".webp", WEBP_QUALITY) if use_webp else (".jpg", JPEG_QUALITY)
    content = encode_image(face.load()[0], *codec)
    packed = PackedFace(face.sample, face.path, face.frame, face.landmarks, face.width, content)
    path = face.sample.file
    if not use_webp and path.suffix.lower() in (".jpg", ".jpeg") and path.stat().st_size < len(content):
        return _use_source_file(face, packed)
    return packed


def _use_source_file(face: CachedFace, packed: PackedFace) -> PackedFace:
    """Keep the JPEG file's own bytes, which avoids a second compression, if the cached region is a crop of it."""
    content, (region, landmarks) = face.sample.file.read_bytes(), face.load()
    image, (height, width) = decode_image(content), region.shape[:2]
    if image.ndim != 3 or image.shape[0] < height or image.shape[1] < width:
        return packed
    x, y = cv2.minMaxLoc(cv2.matchTemplate(image, region, cv2.TM_SQDIFF))[2]
    if not np.array_equal(image[y : y + height, x : x + width], region):
        return packed
    return replace(packed, landmarks=landmarks + np.array([x, y]), content=content)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(prog="python -m train.pack", description=__doc__)
    parser.add_argument("network", choices=["cdc", "ict"])
    parser.add_argument("recipe", help="the name of a built-in recipe, or a TOML file")
    add_data_options(parser)
    parser.add_argument("--webp", nargs="+", default=[], metavar="SOURCE", help="store these sources as lossy WebP")
    options = parser.parse_args(arguments)
    recipe_class: type[CdcRecipe | IctRecipe] = CdcRecipe if options.network == "cdc" else IctRecipe
    recipe = read_recipe_argument(parser, recipe_class, options.recipe)
    with report_errors(parser):
        store = FaceStore(options.data, FaceCache(options.cache, open_face_detector()), recipe.data.frames_per_video)
        pack_recipe(list_recipe_inputs(recipe), store, options.webp)


if __name__ == "__main__":
    main()
