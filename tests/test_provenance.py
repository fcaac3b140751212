import io
import json
import struct
import subprocess
import sys
import zlib
from dataclasses import asdict

import numpy as np
import pytest
from helpers import ASTRONAUT
from hypothesis import given, settings
from hypothesis import strategies as st
from media_helpers import encode_image
from PIL import Image, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base
from provenance_helpers import (
    AI_SOURCE_TYPE,
    COMFY_PROMPT,
    COMFY_WORKFLOW,
    PARAMETERS,
    PIXELS,
    SOURCE_TYPES,
    build_exif,
    build_png,
    build_text_png,
    build_video,
    build_xmp,
    read_file_provenance,
)

from facewitness.media import MediaInfo
from facewitness.provenance import read_provenance
from facewitness.provenance.blocks import MAX_BLOCK_BYTES, MAX_TOTAL_BYTES
from facewitness.provenance.summary import describe_ai_declaration, list_provenance_notes, list_provenance_rows
from facewitness.provenance.text import MAX_LIST_LENGTH, MAX_TEXT_LENGTH
from facewitness.results import AiDeclaration, Provenance

AI_XMP = build_xmp(f'Iptc4xmpExt:DigitalSourceType="{AI_SOURCE_TYPE}"')
IPTC_DECLARATION = AiDeclaration("iptc", "XMP DigitalSourceType", AI_SOURCE_TYPE)
CAMERA_EXIF = build_exif(
    Make="Canon",
    Model="Canon EOS R5",
    Software="1.8",
    DateTimeOriginal="2024:05:06 07:08:09",
    OffsetTimeOriginal="+02:00",
)
AIGC_LABEL = '{"Label": "1", "ContentProducer": "001", "ProduceID": "7"}'
INFO = MediaInfo(64, 48)


class CountingStream(io.BytesIO):
    read_count = byte_count = 0

    def read(self, size=-1):
        data = super().read(size)
        self.read_count, self.byte_count = self.read_count + 1, self.byte_count + len(data)
        return data


def build_jpeg(**options):
    return encode_image(PIXELS, "JPEG", **options)


def build_caption_xmp(caption):
    return build_xmp(
        elements=f"<dc:description><rdf:Alt><rdf:li xml:lang='en'>{caption}</rdf:li></rdf:Alt></dc:description>"
    )


def build_image_with_metadata(image_format):
    if image_format == "PNG":
        text = PngImagePlugin.PngInfo()
        text.add_itxt("XML:com.adobe.xmp", AI_XMP)
        return encode_image(PIXELS, "PNG", exif=CAMERA_EXIF, pnginfo=text)
    if image_format == "TIFF":
        exif = Image.Exif()
        exif.load(CAMERA_EXIF)
        exif[Base.XMLPacket] = AI_XMP
        return encode_image(PIXELS, "TIFF", exif=exif)
    return encode_image(PIXELS, image_format, exif=CAMERA_EXIF, xmp=AI_XMP)


def build_xmp_gif():
    gif = encode_image(PIXELS, "GIF", comment="c")
    trailer = b"\x01" + bytes(range(255, -1, -1)) + b"\0"
    return gif.replace(b"!\xfe", b"!\xff\x0bXMP DataXMP" + AI_XMP + trailer + b"!\xfe", 1)


def build_xmp_video():
    return build_video() + struct.pack(">I4s", len(AI_XMP) + 24, b"uuid") + XMP_UUID + AI_XMP


def build_extended_xmp_jpeg():
    parts = [b"http://ns.adobe.com/xmp/extension/\0" + bytes(40) + part for part in (AI_XMP[:300], AI_XMP[300:])]
    return build_jpeg(extra=b"".join(b"\xff\xe1" + struct.pack(">H", len(part) + 2) + part for part in parts))


def iter_strings(node):
    if isinstance(node, str):
        yield node
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from iter_strings(child)


XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF")
SAMPLE_FILES = [*map(build_image_with_metadata, IMAGE_FORMATS), build_xmp_gif(), build_xmp_video()]


@pytest.mark.parametrize("data", SAMPLE_FILES[: len(IMAGE_FORMATS)], ids=IMAGE_FORMATS)
def test_exif_and_xmp_are_read_from_every_image_format(data):
    provenance = read_file_provenance(data)
    assert (provenance.camera, provenance.software) == ("Canon EOS R5", "1.8")
    assert provenance.capture_time == "2024-05-06T07:08:09+02:00"
    assert provenance.declares_ai and provenance.ai_declarations == [IPTC_DECLARATION]


@pytest.mark.parametrize(
    "data",
    [
        build_xmp_gif(),
        build_xmp_video(),
        build_extended_xmp_jpeg(),
        build_jpeg(xmp=AI_XMP).replace(b"\xff\xe1", b"padding\xff\xff\xff\xe1", 1),
        build_jpeg(xmp=AI_XMP[:-50]),
        build_jpeg(xmp=AI_XMP.replace(b'about=""', b'about="a & b\x01"')),
        build_jpeg(xmp=build_xmp(elements=f"<e:DigitalSourceType>\n {AI_SOURCE_TYPE}\n</e:DigitalSourceType>")),
        build_jpeg(xmp=build_xmp(elements=f"<e:DigitalSourceType rdf:resource='{AI_SOURCE_TYPE}'/>")),
        build_png(b"iTXt", b"XML:com.adobe.xmp\0\x01\0en\0\0" + zlib.compress(AI_XMP), trailing=True),
        build_png(b"zTXt", b"Raw profile type xmp\0\0" + zlib.compress(b"\nxmp\n 9\n" + AI_XMP.hex("\n", 36).encode())),
    ],
    ids=["gif", "mp4", "extended", "padded", "truncated", "unescaped", "element", "resource", "deflated", "magick"],
)
def test_source_type_is_read_however_xmp_is_stored(data):
    assert read_file_provenance(data).ai_declarations == [IPTC_DECLARATION]


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        *((term, True) for term in ("compositeWithTrainedAlgorithmicMedia", "compositeSynthetic")),
        *((term, False) for term in ("digitalCapture", "algorithmicMedia", "algorithmicallyEnhanced", "composite")),
    ],
)
def test_only_generative_source_types_declare_ai(term, expected):
    xmp = build_xmp(f'Iptc4xmpExt:DigitalSourceType="{SOURCE_TYPES}{term}"')
    assert read_file_provenance(build_jpeg(xmp=xmp)).declares_ai is expected


GENERATED_FILES = [
    ("PNG parameters", build_text_png("parameters", PARAMETERS)),
    ("PNG parameters", build_text_png("parameters", '{"sui_image_params": {"prompt": "a face", "cfgscale": 7}}')),
    ("PNG parameters", build_png(b"zTXt", b"parameters\0\0" + zlib.compress(PARAMETERS.encode()))),
    ("PNG prompt", build_text_png("prompt", COMFY_PROMPT)),
    ("PNG prompt", build_text_png("prompt", "a portrait, 85 mm")),
    ("PNG prompt", build_png(b"comf", f"prompt\0{COMFY_PROMPT}".encode(), trailing=True)),
    ("PNG workflow", build_text_png("workflow", '{"nodes": []}')),
    ("PNG invokeai_metadata", build_text_png("invokeai_metadata", '{"generation_mode": "txt2img"}')),
    ("PNG Software", build_text_png("Software", "NovelAI")),
    ("PNG Description", build_text_png("Description", "a face --ar 2:3 Job ID: 0a1b2c3d-0000-4000-8000-0123456789ab")),
    ("PNG AIGC", build_text_png("AIGC", AIGC_LABEL)),
    *(
        ("EXIF UserComment", encode_image(PIXELS, image_format, exif=build_exif(UserComment=comment)))
        for image_format, comment in [
            ("JPEG", b"UNICODE\0" + PARAMETERS.encode("utf-16-be")),
            ("WEBP", b"UNICODE\0" + PARAMETERS.encode("utf-16-le")),
            ("AVIF", b"ASCII\0\0\0" + PARAMETERS.encode()),
            ("JPEG", '{"prompt": "a face", "guidance_scale": 4}'),
        ]
    ),
    ("EXIF Model", encode_image(PIXELS, "WEBP", exif=build_exif(Model=f"prompt:{COMFY_PROMPT}"))),
    ("EXIF Make", encode_image(PIXELS, "WEBP", exif=build_exif(Make=f"workflow:{COMFY_WORKFLOW}"))),
    ("JPEG comment", build_jpeg(comment=PARAMETERS)),
    ("GIF comment", encode_image(PIXELS, "GIF", comment="long " * 100 + PARAMETERS)),
    ("XMP description", build_jpeg(xmp=build_caption_xmp(PARAMETERS))),
    ("XMP CreatorTool", build_jpeg(xmp=build_xmp('xmp:CreatorTool="Adobe Firefly"'))),
    ("XMP AISystemUsed", build_jpeg(xmp=build_xmp('Iptc4xmpExt:AISystemUsed="Example"'))),
    ("video tag comment", build_video(tags={"comment": json.dumps({"prompt": COMFY_PROMPT})})),
    ("video tag AIGC", build_video(tags={"AIGC": AIGC_LABEL}, movflags="use_metadata_tags")),
    ("video tag WORKFLOW", build_video("matroska", tags={"workflow": COMFY_WORKFLOW})),
]


@pytest.mark.parametrize(("field", "data"), GENERATED_FILES, ids=[field for field, _ in GENERATED_FILES])
def test_generator_metadata_declares_ai(field, data):
    provenance = read_file_provenance(data)
    assert provenance.declares_ai and [declaration.field for declaration in provenance.ai_declarations] == [field]
    assert provenance.camera is None


def test_declaration_is_quoted_on_one_line():
    provenance = read_file_provenance(build_text_png("parameters", PARAMETERS))
    assert provenance.ai_declarations == [AiDeclaration("generator", "PNG parameters", PARAMETERS.replace("\n", " "))]
    assert 'PNG parameters: "a portrait Negative prompt: blur' in describe_ai_declaration(provenance)


@pytest.mark.parametrize(
    "caption",
    [
        "Midjourney's founder speaks about AI-generated images and Stable Diffusion",
        "Not made with AI. No prompt, no workflow, no parameters.",
        f'How to set Iptc4xmpExt:DigitalSourceType="{AI_SOURCE_TYPE}"',
        AI_SOURCE_TYPE,
        "Morning walk. Steps: 10000, Seed: sunflower",
        "Job ID: 0a1b2c3d-0000-4000-8000-0123456789ab",
        '{"prompt": "Say cheese", "booth": 4}',
    ],
)
def test_caption_is_no_declaration(caption):
    for data in (
        build_jpeg(exif=build_exif(ImageDescription=caption, UserComment=caption), comment=caption),
        build_jpeg(xmp=build_caption_xmp(caption)),
        build_text_png("Description", caption),
        build_video(tags={"title": caption, "comment": caption}),
    ):
        assert not read_file_provenance(data).declares_ai


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("parameters", "dpi=300, gamma=2.2"),
        ("parameters", '{"steps": 100, "seed": 4}'),
        ("workflow", "approved by the picture desk"),
        ("prompt", " "),
        ("prompt_id", "17"),
        ("Software", "Adobe Photoshop 26.0"),
        ("Software", "Firefly DE 2.1"),
        ("AIGC", AIGC_LABEL.replace('"1"', '"0"')),
    ],
)
def test_unrelated_png_text_is_no_declaration(key, value):
    provenance = read_file_provenance(build_text_png(key, value))
    assert not provenance.declares_ai and list_provenance_notes(provenance) == []


def test_file_without_metadata_reports_only_its_encoding():
    provenance = read_file_provenance(build_jpeg(quality=83))
    assert provenance == Provenance(codec="jpeg", width=64, height=48, jpeg_quality=83)
    assert dict(list_provenance_rows(provenance)) == {
        "Declares AI": "No declaration was found.",
        "Content Credentials": "None.",
        "Codec": "jpeg",
        "Resolution": "64 x 48 px",
        "JPEG quality": "about 83 of 100",
    }


def test_video_tags_give_camera_and_time_but_no_position():
    tags = {"make": "Apple", "model": "iPhone 15", "creationdate": "2024-05-06T07:08:09+0200"}
    tags |= {"software": "17.4", "location.ISO6709": "+48.4321+002.4321/"}
    tags = {f"com.apple.quicktime.{key}": value for key, value in tags.items()}
    assert read_file_provenance(build_video("mov", tags=tags, movflags="use_metadata_tags")) == Provenance(
        camera="Apple iPhone 15",
        software="17.4",
        capture_time="2024-05-06T07:08:09+02:00",
        codec="h264",
        width=64,
        height=48,
    )


def test_gps_position_and_unset_clock_are_not_reported():
    exif = Image.Exif()
    exif.load(build_exif(DateTimeOriginal="0000:00:00 00:00:00"))
    exif[Base.Make] = "Café".encode()
    exif.get_ifd(IFD.GPSInfo).update({GPS.GPSLatitudeRef: "N", GPS.GPSLatitude: (48.0, 51.0, 43.21)})
    provenance = read_file_provenance(build_jpeg(exif=exif, xmp=build_xmp('exif:GPSLatitude="48,51.4321N"')))
    assert provenance == Provenance(camera="Café", codec="jpeg", width=64, height=48, jpeg_quality=75)


def test_xmp_entities_are_not_expanded():
    xmp = b'<!DOCTYPE x [<!ENTITY name "expanded">]>' + build_xmp('xmp:CreatorTool="&name;"')
    assert read_file_provenance(build_jpeg(xmp=xmp)).software == "&name;"


def test_text_after_thousands_of_pixel_chunks_is_found_in_few_reads():
    png = build_text_png("parameters", PARAMETERS, trailing=True)
    stream = CountingStream(png[:33] + (struct.pack(">I4s", 1000, b"IDAT") + bytes(1004)) * 5000 + png[33:])
    assert read_provenance(stream, INFO).declares_ai
    assert stream.read_count < 100 and stream.byte_count < 2000


def test_decompression_stops_at_the_limit():
    png = build_png(b"zTXt", b"prompt\0\0" + zlib.compress(b"a" * 2 * MAX_BLOCK_BYTES))
    chunk = png[33 : png.index(b"IDAT") - 4]
    stream = CountingStream(png[:33] + chunk * 100)
    assert read_provenance(stream, INFO).declares_ai
    assert stream.byte_count < len(chunk) * (MAX_TOTAL_BYTES // MAX_BLOCK_BYTES + 1)


def test_declaration_count_is_bounded():
    tags = {f"tag{index}": PARAMETERS for index in range(100)}
    assert len(read_provenance(io.BytesIO(), INFO, tags).ai_declarations) == MAX_LIST_LENGTH


def test_file_without_credentials_does_not_import_c2pa():
    script = (
        "import sys; from facewitness.media import MediaInfo; from facewitness.provenance import read_provenance;"
        "read_provenance(open(sys.argv[1], 'rb'), MediaInfo(1, 1)); assert 'c2pa' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script, ASTRONAUT], check=False).returncode == 0


@given(st.text(), st.integers(1, 200))
def test_any_text_is_printable_and_bounded(text, repeat_count):
    value = text * repeat_count
    tags = {"make": value, "model": value[::-1], "encoder": value, "creation_time": value, value: value + PARAMETERS}
    provenance = read_provenance(io.BytesIO(), INFO, tags)
    assert all(text.isprintable() and len(text) <= MAX_TEXT_LENGTH for text in iter_strings(asdict(provenance)))


@settings(max_examples=400)
@given(st.sampled_from(range(len(SAMPLE_FILES))), st.integers(0, 2**32), st.booleans())
def test_corrupt_metadata_never_raises(index, seed, is_truncated):
    rng, data = np.random.default_rng(seed), bytearray(SAMPLE_FILES[index])
    for offset in rng.integers(-1000, 1000, rng.integers(1, 40)):
        data[offset] = rng.choice([0, 1, 255, rng.integers(256)])
    provenance = read_provenance(io.BytesIO(data[: rng.integers(len(data))] if is_truncated else data), INFO)
    assert all(text.isprintable() and len(text) <= MAX_TEXT_LENGTH for text in iter_strings(asdict(provenance)))
