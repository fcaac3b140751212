"""Draw the images that explain each face's scores."""

from facewitness.media import RgbImage
from facewitness.pipeline.explanation import FaceExplanation
from facewitness.report.overlays import draw_attention_overlay, draw_heat_overlay, resize_for_display


def draw_images(explanation: FaceExplanation) -> dict[str, RgbImage]:
    """Return the images by the name that their report files carry."""
    crops, frame = explanation.evidence.crops, explanation.evidence.frame
    images = {} if frame is None else {"frame": frame}
    if explanation.heat_map is not None:
        images["checked"] = resize_for_display(crops["cdc"])
        images["heat"] = draw_heat_overlay(crops["cdc"], explanation.heat_map)
    if explanation.attention_maps:
        images["head"] = crops["ict"]
    for region, attention in explanation.attention_maps.items():
        images[f"{region}-attention"] = draw_attention_overlay(crops["ict"], attention)
    return images | {f"nearest-by-{region}": image for region, image in explanation.nearest_references.items()}
