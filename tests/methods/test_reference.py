import io

import pytest
import torch

from tests.shapes import cameras
from tests.tools import picture
from threedswap_ns.capture.photo import Photo, to_bytes
from threedswap_ns.editing.reference import Reference, changed_pixels
from threedswap_ns.images import read_image, to_pillow


@pytest.mark.parametrize("quality", [None, 85])
def test_only_the_paint_counts_as_changed(capture, quality):
    photo = picture(capture / "images" / "view_00.png")
    painted, truth = photo.clone(), torch.zeros(128, 128, dtype=torch.bool)
    painted[50:90, 40:80], truth[50:90, 40:80] = torch.tensor([0.6, 0.2, 0.1]), True
    if quality:
        file = io.BytesIO()
        to_pillow(painted).save(file, "JPEG", quality=quality)
        painted = read_image(file, "reference")
    changed = changed_pixels(photo, painted) > 0
    # JPEG really does change the blocks that the paint's edge runs through.
    allowed = changed[48:96, 32:88] if quality else changed[truth]
    assert changed[truth].all() and changed.sum() - allowed.sum() < (100 if quality else 1)


def test_the_light_that_a_new_material_casts_is_not_its_subject():
    grey = torch.full((128, 128, 3), 0.5)
    painted = grey.clone()
    painted[70:110, 10:120, 0] += 0.06
    painted[30:80, 40:80] = torch.tensor([0.9, 0.1, 0.4])
    reference = Reference.over(Photo("", cameras(1, 128)[0], to_bytes(grey)), painted)
    assert reference.changed()[75:105, 15:115].all() and reference.subject()[30:80, 40:80].all()
    assert reference.subject().sum() < 1.1 * 50 * 40
