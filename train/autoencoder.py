"""Reconstruct genuine faces with a VAE, for forgeries with a neural decoder's texture.

`python -m train.autoencoder RECIPE --data DIR --count N` writes a pack for each source with a `decoded` weight.
"""

import math
from argparse import ArgumentParser
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from facewitness.datasets.face_cache import CachedFace
from facewitness.errors import DatasetError
from facewitness.media import RgbImage
from facewitness.utils.concurrency import parallel_map
from train import distributed
from train.cdc_recipe import CdcData, CdcRecipe
from train.cli import report_errors
from train.face_pack import PackedFace, write_pack
from train.image_ops import encode_image, to_float, to_uint8
from train.loop import create_autocast
from train.morphs import warp_donor
from train.pair_batches import DECODED, DECODED_MORPH
from train.run import Run, parse_run
from train.swaps import DonorPool

DEFAULT_AUTOENCODER = "stabilityai/sd-vae-ft-mse"
DEFAULT_FACE_COUNT = 1000
GPU_BATCH_SIZE = 32
INPUT_SIZES = (160, 192, 256, 256, 320)
"""A smaller input has fewer latents, so the decoder synthesises more of the detail."""


@dataclass(frozen=True)
class EncoderBatches(Dataset[tuple[Tensor, Tensor, Tensor]]):
    """Maps a batch index to square images, the index in `faces` of each, and whether it is a morph."""

    faces: Sequence[CachedFace]
    genuine_indices: Sequence[int]
    donors: DonorPool
    batch_size: int

    def __getitem__(self, batch_index: int) -> tuple[Tensor, Tensor, Tensor]:
        rng, size = np.random.default_rng(batch_index), INPUT_SIZES[batch_index % len(INPUT_SIZES)]
        indices, morph_flags = rng.choice(self.genuine_indices, self.batch_size), rng.random(self.batch_size) < 0.5
        images = []
        for index, is_morph in zip(indices, morph_flags, strict=True):
            image, landmarks = self.faces[index].load()
            if is_morph:
                pixels = to_float(image)
                donor = warp_donor(self.donors.select_similar(self.faces[index], rng), pixels, landmarks, rng)
                image = to_uint8(pixels + (donor - pixels) * rng.uniform(0.4, 1))
            images.append(_resize_to(image, (size, size)))
        return torch.from_numpy(np.stack(images)), torch.from_numpy(indices), torch.from_numpy(morph_flags)


@torch.no_grad()
def reconstruct_faces(run: Run, autoencoder: nn.Module, batches: EncoderBatches, face_count: int) -> list[PackedFace]:
    def pack_face(row: tuple[RgbImage, int, bool]) -> PackedFace:
        image, index, is_morph = row
        original = batches.faces[index]
        content = encode_image(_resize_to(image, original.load()[0].shape[1::-1]), ".png")
        sample = replace(original.sample, method=DECODED_MORPH if is_morph else DECODED)
        return PackedFace(sample, original.path, index, original.landmarks, original.width, content)

    batch_indices = range(math.ceil(face_count / batches.batch_size))
    loader = DataLoader(batches, None, sampler=batch_indices, num_workers=run.worker_count)
    faces = []
    for images, indices, morph_flags in tqdm(loader, "autoencoder", mininterval=10):
        with create_autocast(run.device, enabled=True):
            outputs = autoencoder(images.to(run.device).permute(0, 3, 1, 2) / 127.5 - 1).sample
        pixels = ((outputs.float() + 1) * 127.5).round().clamp(0, 255).byte().permute(0, 2, 3, 1).cpu().numpy()
        faces += parallel_map(pack_face, zip(pixels, indices.tolist(), morph_flags.tolist(), strict=True))
    return faces


def write_decoded_packs(
    run: Run, data: CdcData, autoencoder_name: str = DEFAULT_AUTOENCODER, total_count: int = DEFAULT_FACE_COUNT
) -> None:
    """Write each missing pack of reconstructions. The sources divide `total_count` by their `decoded` weights."""
    store, total_weight = run.open_face_store(data.frames_per_video), sum(source.decoded for source in data.sources)
    with run.lock_stage("autoencoder"):
        pending = [source for source in data.sources if source.decoded and not store.get_decoded_path(source).exists()]
        if not pending or not distributed.IS_MAIN_PROCESS:
            return
        from diffusers import AutoencoderKL  # takes seconds to import, and most runs do not need it

        faces = {source: store.load_source(source) for source in data.sources if source.sharp or source in pending}
        donor_sources = [source for source in faces if source.sharp] or pending
        donors = DonorPool([face for source in donor_sources for face in faces[source] if not face.sample.forged])
        try:
            autoencoder = AutoencoderKL.from_pretrained(autoencoder_name).to(run.device)
        except (OSError, ValueError) as error:
            raise DatasetError(f"cannot load the autoencoder {autoencoder_name!r}: {error}") from error
        for source in pending:
            if not (indices := [index for index, face in enumerate(faces[source]) if not face.sample.forged]):
                raise DatasetError(f"{source.path}: no genuine face was found")
            batches = EncoderBatches(faces[source], indices, donors, 1 if run.device.type == "cpu" else GPU_BATCH_SIZE)
            face_count = max(1, round(total_count * source.decoded / total_weight))
            write_pack(store.get_decoded_path(source), reconstruct_faces(run, autoencoder, batches, face_count))


def _resize_to(image: RgbImage, size: Sequence[int]) -> RgbImage:
    interpolation = cv2.INTER_AREA if size[0] < image.shape[1] else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(np.ascontiguousarray(image), size, interpolation=interpolation), np.uint8)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(prog="python -m train.autoencoder", description=__doc__)
    parser.add_argument("--count", type=int, default=DEFAULT_FACE_COUNT, help="total faces (default: %(default)s)")
    parser.add_argument("--autoencoder", default=DEFAULT_AUTOENCODER, help="Hugging Face repository, or a directory")
    with report_errors(parser):
        run, recipe, options = parse_run(parser, CdcRecipe, arguments)
        write_decoded_packs(run, recipe.data, options.autoencoder, options.count)


if __name__ == "__main__":
    main()
