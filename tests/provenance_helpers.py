"""Build files with metadata, and sign them with a certificate authority that the test creates."""

import datetime
import io
import struct
import zlib
from functools import cache

import av
import c2pa
import numpy as np
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from media_helpers import encode_image
from PIL import Image
from PIL.ExifTags import IFD, Base

from facewitness.media import open_media
from facewitness.provenance import read_provenance

PIXELS = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
SOURCE_TYPES = "http://cv.iptc.org/newscodes/digitalsourcetype/"
AI_SOURCE_TYPE = SOURCE_TYPES + "trainedAlgorithmicMedia"
PARAMETERS = "a portrait\nNegative prompt: blur\nSteps: 20, Sampler: Euler a, CFG scale: 7, Seed: 1, Size: 64x48"
COMFY_PROMPT = '{"3": {"inputs": {"seed": 5, "steps": 20}, "class_type": "KSampler"}}'
COMFY_WORKFLOW = '{"last_node_id": 9, "nodes": [{"id": 3, "type": "KSampler", "widgets_values": [5, 20]}]}'


def read_file_provenance(data, trust_anchors=None):
    media = open_media(data)
    return read_provenance(io.BytesIO(data), media.info, getattr(media, "tags", None), trust_anchors)


def build_exif(**tags):
    exif = Image.Exif()
    for name, value in tags.items():
        is_nested = name in ("UserComment", "DateTimeOriginal", "OffsetTimeOriginal")
        (exif.get_ifd(IFD.Exif) if is_nested else exif)[Base[name]] = value
    return exif.tobytes()


def build_xmp(attributes="", elements=""):
    return (
        '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description rdf:about="" '
        f'xmlns:Iptc4xmpExt="http://iptc.org/std/Iptc4xmpExt/2008-02-29/" {attributes}>{elements}'
        '</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>'
    ).encode()


def build_png(chunk_type, payload, pixels=PIXELS, *, trailing=False):
    """Insert one chunk after the header or, if `trailing`, after the pixel data."""
    png, body = encode_image(pixels, "PNG"), chunk_type + payload
    offset = len(png) - 12 if trailing else 33
    return png[:offset] + struct.pack(">I", len(payload)) + body + struct.pack(">I", zlib.crc32(body)) + png[offset:]


def build_text_png(key, value, pixels=PIXELS, **options):
    return build_png(b"tEXt", f"{key}\0{value}".encode(), pixels, **options)


def build_video(container="mp4", pixels=PIXELS, tags=None, **options):
    stream = io.BytesIO()
    with av.open(stream, "w", container, options=options) as output:
        output.metadata.update(tags or {})
        video = output.add_stream("libx264", 5, {"crf": "12"}, width=pixels.shape[1], height=pixels.shape[0])
        for _ in range(2):
            output.mux(video.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))))
        output.mux(video.encode())
    return stream.getvalue()


@cache
def create_certificates(organization="Example Newsroom"):
    """Return the PEM of a root certificate, of a signing certificate that it issued, and of the signing key."""
    root_key, signing_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)

    def issue_certificate(key, is_root):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={name},O={organization}") for name in ("Root", "Signer"))
        builder = x509.CertificateBuilder(
            issuer, issuer if is_root else subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        for extension, is_critical in [
            (x509.BasicConstraints(is_root, None), True),
            (x509.KeyUsage(not is_root, False, False, False, False, is_root, is_root, False, False), True),
            (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
            (x509.AuthorityKeyIdentifier.from_issuer_public_key(root_key.public_key()), False),
            *[(x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.EMAIL_PROTECTION]), False)] * (not is_root),
        ]:
            builder = builder.add_extension(extension, is_critical)
        return builder.sign(root_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    key_pem = signing_key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return issue_certificate(root_key, True), issue_certificate(signing_key, False), key_pem


def sign_file(data, extension="jpg", source_type="digitalCapture", *, parent=None, assertions=(), url=None, embed=True):
    """`parent` is a JPEG from which `data` was edited, and `url` the address of a remote copy of the manifest."""
    action = {"action": "c2pa.created", "digitalSourceType": SOURCE_TYPES + source_type}
    actions = [{"action": "c2pa.cropped"}] if parent else [action, {"action": "c2pa.resized"}]
    manifest = {
        "claim_generator_info": [{"name": "Example Editor", "version": "1.2"}],
        "assertions": [{"label": "c2pa.actions", "data": {"actions": actions}}, *assertions],
    }
    _, certificate, key = create_certificates()
    settings = {"builder": {"thumbnail": {"enabled": False}}, "verify": {"remote_manifest_fetch": False}}
    output = io.BytesIO()
    with (
        c2pa.Signer.from_info(c2pa.C2paSignerInfo(b"es256", certificate, key, None)) as signer,
        c2pa.Builder(manifest, context=c2pa.Context.from_dict(settings)) as builder,
    ):
        if parent:
            builder.set_intent(c2pa.C2paBuilderIntent.EDIT)
            builder.add_ingredient({"title": "parent", "relationship": "parentOf"}, "jpg", io.BytesIO(parent))
        if url:
            builder.set_remote_url(url)
        if not embed:
            builder.set_no_embed()
        builder.sign(signer, extension, io.BytesIO(data), output)
    return output.getvalue()
