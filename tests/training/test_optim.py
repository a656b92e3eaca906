import pytest
import torch

from blemish.training.optim import orthogonalised


@pytest.mark.parametrize("shape", [(2, 16, 72), (2, 72, 16)])
def test_muons_update_is_near_the_orthogonal_factor(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalised(matrices, torch.float32) - left @ right, 2).max() < 0.35
