import torch

from adakit.settings import load_settings

IMAGES, TARGET = 0.3 + 0.3 * torch.rand(2, 4, 3, 20, 30, generator=torch.Generator().manual_seed(0))


def transform(name, **options):
    return load_settings(augment=name, set={name: {"crop": 1, **options}}).create("augmentation", name)


def test_fourier_takes_the_targets_low_amplitudes_and_keeps_the_rest():
    styled, _ = transform("fourier", band=0.06)(IMAGES, None, TARGET + 0.1)
    own, theirs, result = map(torch.fft.fft2, (IMAGES, TARGET + 0.1, styled))
    torch.testing.assert_close(result.abs()[..., :2, :2], theirs.abs()[..., :2, :2], atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(result[..., 2:-1, :], own[..., 2:-1, :], atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(transform("fourier")(IMAGES, None)[0], IMAGES)


def test_the_invariant_image_ignores_the_strength_and_colour_of_daylight():
    invariant = transform("invariant", share=1, alpha=0.5)
    relit = IMAGES * 0.7 * torch.tensor([1.2, 1.0, 1 / 1.2])[:, None, None]
    torch.testing.assert_close(invariant(relit, None)[0], invariant(IMAGES, None)[0])
    assert invariant(IMAGES, None)[0].std() > 0.1
