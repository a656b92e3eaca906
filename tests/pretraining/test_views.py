import pytest
import torch
from torch.nn import functional

from blemish.pretraining.pool import CHANGE_STRIDE, SIDE, Pool
from blemish.pretraining.teacher import CELL
from blemish.pretraining.views import Views

COUNT, VIEW = 16, 192


@pytest.fixture(scope="module")
def batch():
    """Views of a dark picture with a bright bar as its defect. The teacher's one feature is the bar."""
    clean = torch.full((2, SIDE, SIDE, 3), 20, dtype=torch.uint8)
    marked = clean.clone()
    marked[:, 112:144, 128:208] = 255
    bar = (marked[:, None, ..., 0] > 20).float()
    change = (235 * functional.avg_pool2d(bar, CHANGE_STRIDE)).byte().permute(0, 2, 3, 1)
    boxes = torch.tensor([[[128.0, 112, 208, 144, 3]]] * 2)
    pool = Pool(clean, marked, change, boxes, torch.tensor([True, False]), torch.tensor([False, False]))
    torch.manual_seed(0)
    return Views(pool, functional.avg_pool2d(bar, CELL), VIEW).batch(COUNT)


def bright(images):
    return images.mean(1, keepdim=True) > 75


def test_boxes_move_with_their_pixels(batch):
    shown = [(image[0], box) for image, (box,) in zip(bright(batch.images), batch.boxes, strict=False) if box[4] == 3]
    assert len(shown) > COUNT / 2
    for image, box in shown:
        rows, columns = image.nonzero().T
        assert [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] == pytest.approx(box[:4].tolist(), abs=2)


def test_the_teachers_features_move_with_their_pixels(batch):
    shares = functional.avg_pool2d(bright(batch.images[: 3 * COUNT]).float(), CELL)
    assert torch.stack((shares.flatten(), batch.features.flatten())).corrcoef()[0, 1] > 0.97


def test_cells_are_defective_only_where_the_reference_lacks_the_mark(batch):
    *_, views, references = bright(batch.images).chunk(4)
    shares, is_shared = functional.avg_pool2d(views.float(), CELL).flatten(1), references.flatten(1).any(1)
    assert 0 < is_shared.sum() < COUNT and not batch.defective[is_shared].any()
    own = ~is_shared[:, None]
    assert batch.defective[own & (shares > 0.1)].all() and not batch.sound[own & (shares > 0)].any()
    assert batch.sound.float().mean() > 0.5
