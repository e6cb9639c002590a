"""The angiograms and PET images of a BIDS session: their pairing, and their derivatives."""

import logging
import re
from collections.abc import Sequence

from relumen.errors import RelumenError
from relumen.io.bids.dataset import BidsImage
from relumen.io.bids.derivatives import Derivative

logger = logging.getLogger(__name__)

ANGIO = "angio"
PET = "pet"
DATATYPES = {ANGIO: "anat", PET: "pet"}


def group_session_images(images: Sequence[BidsImage]) -> list[tuple[BidsImage, ...]]:
    """Return the images of each case: a PET and the angiogram that guides it, or one image."""
    angiograms = [image for image in images if image.name.suffix == ANGIO]
    pet_images = [image for image in images if image.name.suffix == PET]
    if angiograms and pet_images:
        if len(angiograms) > 1 or len(pet_images) > 1:
            reason = "the session has several angiograms or PET images"
        elif _has_unrelated_coordinates(angiograms[0], pet_images[0]):
            reason = "the names and sidecars do not indicate one scanner or space"
        else:
            return [(pet_images[0], angiograms[0])]
        for image in pet_images:
            logger.info("%s has no MR guidance: %s", image.stem, reason)
    return [(image,) for image in images]


def list_derivatives(image: BidsImage) -> list[Derivative]:
    """List the results that `image` may have."""
    if image.name.suffix == PET:
        return [Derivative("pet", image, "denoised", "Denoised PET, in the source's units.")]
    return [
        Derivative("mra", image, "denoised", "Denoised angiogram, in the source's units."),
        Derivative(
            "vessels",
            image,
            "vessels",
            "Vessel mask of the denoised angiogram.",
            suffix="mask",
            metadata={"Type": "ROI"},
        ),
    ]


def _has_unrelated_coordinates(angiogram: BidsImage, pet: BidsImage) -> bool:
    """Return whether the names or sidecars show that the two affines are unrelated."""
    spaces = {image.name.entities.get("space") for image in (angiogram, pet)}
    if spaces != {None}:
        return len(spaces) > 1
    try:
        sidecars = [image.read_metadata() for image in (angiogram, pet)]
    except RelumenError:  # only the image with the invalid sidecar should fail
        return True
    serial_numbers = [_normalise_text(sidecar.get("DeviceSerialNumber")) for sidecar in sidecars]
    if all(serial_numbers):
        return serial_numbers[0] != serial_numbers[1]
    # PET sidecars are often typed by hand, as in "mMR" for "Biograph_mMR".
    mr_model, pet_model = (_normalise_text(item.get("ManufacturersModelName")) for item in sidecars)
    return mr_model not in pet_model and pet_model not in mr_model


def _normalise_text(value: object) -> str:
    text = str(value or "").casefold()
    return "" if text == "n/a" else re.sub(r"[\W_]", "", text)
