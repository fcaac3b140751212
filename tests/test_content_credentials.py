import io
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st
from media_helpers import encode_image
from provenance_helpers import (
    AI_SOURCE_TYPE,
    PIXELS,
    build_video,
    create_certificates,
    read_file_provenance,
    sign_file,
)

from facewitness.errors import SetupError
from facewitness.provenance import read_trust_list
from facewitness.provenance.credentials import UNREADABLE_MANIFEST, read_credentials
from facewitness.provenance.summary import list_provenance_notes, list_provenance_rows
from facewitness.results import AiDeclaration, ContentCredentials

JPEG = encode_image(PIXELS, "JPEG")
SIGNED_JPEG = sign_file(JPEG)
IMAGE_FORMATS = {"jpg": "JPEG", "heic": "HEIF"} | {name: name for name in ("png", "webp", "avif", "tiff", "gif")}


@pytest.fixture
def manifest_server():
    """Yield the URL of a loopback server, and the list of the paths that were requested from it."""
    requested_paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/manifest.c2pa", requested_paths
        server.shutdown()


@pytest.mark.parametrize("extension", [*IMAGE_FORMATS, "mp4", "mov", "avi"])
def test_signed_file_is_valid_and_declares_ai_in_every_format(extension):
    data = encode_image(PIXELS, IMAGE_FORMATS[extension]) if extension in IMAGE_FORMATS else build_video(extension)
    assert read_file_provenance(data).content_credentials == ContentCredentials("none")
    provenance = read_file_provenance(sign_file(data, extension, "trainedAlgorithmicMedia"))
    assert provenance.content_credentials == ContentCredentials(
        "valid", "Example Newsroom", "Example Editor 1.2", actions=["c2pa.created", "c2pa.resized"]
    )
    assert provenance.ai_declarations == [AiDeclaration("c2pa", "C2PA digitalSourceType", AI_SOURCE_TYPE)]


def test_signed_multi_page_tiff_is_valid():
    signed = sign_file(encode_image(PIXELS, "TIFF", [PIXELS[::-1]]), "tiff")
    assert read_file_provenance(signed).content_credentials.status == "valid"


@pytest.mark.parametrize(("organization", "expected"), [("Example Newsroom", "trusted"), ("Other", "valid")])
def test_trust_list_trusts_only_listed_signers(tmp_path, organization, expected):
    path = tmp_path / "anchors.pem"
    root = create_certificates(organization)[0] if organization == "Other" else create_certificates()[0]
    path.write_bytes(b"\xef\xbb\xbf# comment\r\n" + create_certificates("Unrelated")[0].replace(b"\n", b"\r\n") + root)
    assert read_file_provenance(SIGNED_JPEG, read_trust_list(path)).content_credentials.status == expected
    assert read_file_provenance(SIGNED_JPEG).content_credentials.status == "valid"


@pytest.mark.parametrize("content", [None, b"", b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"])
def test_unusable_trust_list_is_an_error(tmp_path, content):
    if content is not None:
        (tmp_path / "anchors.pem").write_bytes(content)
    with pytest.raises(SetupError, match=r"the trust list .*anchors\.pem"):
        read_trust_list(tmp_path / "anchors.pem")


def test_modified_pixels_are_invalid_despite_a_trusted_signer_and_still_declare_ai():
    signed = bytearray(sign_file(JPEG, source_type="trainedAlgorithmicMedia"))
    signed[-50] ^= 1
    provenance = read_file_provenance(bytes(signed), create_certificates()[0].decode())
    assert provenance.content_credentials.status == "invalid"
    assert provenance.content_credentials.failures == ["assertion.dataHash.mismatch"]
    assert provenance.declares_ai


def test_unreadable_manifest_is_invalid():
    credentials = read_file_provenance(SIGNED_JPEG.replace(b"jumdc2cl", b"xxxxxxxx")).content_credentials
    assert credentials == ContentCredentials("invalid", failures=[UNREADABLE_MANIFEST])


@pytest.mark.parametrize("source_type", ["trainedAlgorithmicMedia", "digitalCapture"])
def test_declaration_is_inherited_through_two_edits(source_type):
    edited = sign_file(JPEG, parent=sign_file(JPEG, parent=sign_file(JPEG, source_type=source_type)))
    provenance = read_file_provenance(edited)
    assert provenance.content_credentials.actions == ["c2pa.opened", "c2pa.cropped"]
    expected = [AiDeclaration("c2pa", "C2PA ingredient digitalSourceType", AI_SOURCE_TYPE)]
    assert provenance.ai_declarations == (expected if source_type == "trainedAlgorithmicMedia" else [])


def test_training_opt_out_is_no_declaration_and_signed_position_is_not_reported():
    assertions = [
        {"label": "cawg.training-mining", "data": {"entries": {"cawg.ai_generative_training": {"use": "notAllowed"}}}},
        {"label": "org.example.exif", "data": {"exif:GPSLatitude": "48,51.4321N"}},
    ]
    provenance = read_file_provenance(sign_file(JPEG, assertions=assertions))
    assert provenance.content_credentials.status == "valid" and not provenance.declares_ai
    assert "4321" not in repr(provenance)


def test_remote_manifest_is_reported_and_never_fetched(manifest_server):
    url, requested_paths = manifest_server
    remote_only = sign_file(JPEG, url=url, embed=False)
    provenance = read_file_provenance(remote_only)
    assert provenance.content_credentials == ContentCredentials("none", remote_manifest=True)
    assert "not fetched" in dict(list_provenance_rows(provenance))["Content Credentials"]
    assert "not fetched" in list_provenance_notes(provenance)[0]
    assert read_file_provenance(sign_file(JPEG, url=url)).content_credentials.status == "valid"
    assert read_credentials(io.BytesIO(remote_only), None)[0].status == "invalid"  # reaches the library
    assert requested_paths == []


@given(st.lists(st.tuples(st.integers(40, 3000), st.integers(0, 255)), min_size=1, max_size=4))
def test_corrupt_manifest_never_raises_or_becomes_trusted(edits):
    data = bytearray(SIGNED_JPEG)
    for offset, value in edits:
        data[offset] = value
    assert read_credentials(io.BytesIO(data), None)[0].status in ("valid", "invalid")
