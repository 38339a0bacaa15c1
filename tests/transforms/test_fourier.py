import numpy as np
import pytest
import torch

from common.transforms import mix_amplitudes


@pytest.mark.parametrize("shape", [(21, 40), (2, 20, 41)])
def test_low_amplitudes_move_to_the_donors_and_the_phase_stays(shape):
    torch.manual_seed(0)
    images = torch.randn(3, 2, *shape, dtype=torch.double)
    share = torch.tensor([0.0, 0.3, 1.0], dtype=torch.double).view(3, *[1] * (images.dim() - 1))
    mixed = mix_amplitudes(images, torch.tensor([1, 2, 0]), share, half_width=0.11)

    before, after = np.fft.fft2(images.numpy()), np.fft.fft2(mixed.numpy())
    rows, columns = (np.abs(np.fft.fftfreq(length)) <= 0.11 for length in shape[-2:])
    moved = share.numpy() * (rows[:, None] & columns)
    assert np.allclose(np.abs(after), (1 - moved) * np.abs(before) + moved * np.abs(before[[1, 2, 0]]))
    assert np.allclose(after / np.abs(after), before / np.abs(before))


def test_a_small_image_changes_in_more_than_its_mean():
    torch.manual_seed(0)
    images = torch.randn(2, 1, 16, 24)
    change = mix_amplitudes(images, torch.tensor([1, 0]), torch.tensor(1.0)) - images
    assert change[0].std() > 0.01
