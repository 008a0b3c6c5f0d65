import cv2
import numpy as np
import pytest

from selsearch_cli.recognition.sift import DenseSift, cell_side, keypoint_sift


def texture(seed, height, width, blur=2.0):
    noise = np.random.default_rng(seed).normal(size=(height, width)).astype(np.float32)
    smooth = cv2.GaussianBlur(noise, (0, 0), blur)
    return 128 + 40 * smooth / smooth.std()


def plain_sift(grey, sigma, x, y):
    """One descriptor centred at x, y, with every pixel weighed into every bin."""
    smooth = np.pad(cv2.GaussianBlur(grey, (0, 0), sigma), 1, mode="reflect").astype(float)
    dx, dy = smooth[1:-1, 2:] - smooth[1:-1, :-2], smooth[2:, 1:-1] - smooth[:-2, 1:-1]
    magnitude, turn = np.hypot(dx, dy), np.arctan2(dy, dx) / (2 * np.pi) * 8
    ys, xs = np.indices(grey.shape) + 0.5
    cell = cell_side(sigma)
    bins = np.zeros((4, 4, 8))
    for row, column, direction in np.ndindex(bins.shape):
        down = np.maximum(0, 1 - abs((ys - y) / cell - (row - 1.5)))
        across = np.maximum(0, 1 - abs((xs - x) / cell - (column - 1.5)))
        along = np.maximum(0, 1 - abs((turn - direction + 4) % 8 - 4))
        window = np.exp(-((row - 1.5) ** 2 + (column - 1.5) ** 2) / 8)
        bins[row, column, direction] = window * (magnitude * down * across * along).sum()
    clipped = np.minimum(bins.ravel() / np.linalg.norm(bins), 0.2)
    return clipped / np.linalg.norm(clipped)


@pytest.mark.parametrize(
    ("sigma", "step"), [(1.2, 1), (1.2, 2), (1.2, 3), (2, 3), (2.7, 4), (0.7, 9)]
)
def test_grid_matches_plain_descriptors(sigma, step):
    channels = np.stack([texture(seed, 37, 50) for seed in (0, 1)])
    grid = DenseSift(channels, sigma, step)
    for point in (0, len(grid) // 2 + 3, len(grid) - 1):
        y, x = (np.array(divmod(point, grid.shape[1])) + 0.5) * step
        expected = np.concatenate([plain_sift(grey, sigma, x, y) for grey in channels])
        np.testing.assert_allclose(grid.at(np.array([point]))[0], expected, atol=1e-3)


def test_root_sift_is_the_root_of_the_shares():
    channels, points = texture(2, 30, 30)[None], np.arange(100)
    plain = DenseSift(channels, 1.2, 3).at(points)
    root = DenseSift(channels, 1.2, 3, root=True).at(points)
    np.testing.assert_allclose(root**2, plain / plain.sum(1, keepdims=True), atol=1e-6)


def test_faint_gradients_shrink_in_proportion():
    ramp = np.tile(np.arange(60, dtype=np.float32), (1, 60, 1))
    for slope, length in ((0, 0), (0.25, 0.25), (3, 1)):
        descriptor = DenseSift(slope * ramp, 1.2, 20, min_contrast=1).at(np.array([4]))
        assert np.linalg.norm(descriptor) == pytest.approx(length, abs=1e-3)


def test_single_pixel_gives_one_empty_descriptor():
    grid = DenseSift(np.full((1, 1, 1), 9), 1.2, 4)
    assert grid.shape == (1, 1)
    assert not grid.at(np.array([0])).any()


def test_keypoints_match_plain_descriptors():
    grey = texture(3, 60, 70)
    found = keypoint_sift(grey, np.array([[30.5, 25.5, 8], [40.5, 33.5, 8]]))
    expected = [plain_sift(grey, 1.2, 31, 26), plain_sift(grey, 1.2, 41, 34)]
    np.testing.assert_allclose(found, expected, atol=2e-3)
    assert keypoint_sift(grey, np.empty((0, 3))).shape == (0, 128)


def test_keypoints_ignore_scale_and_lighting():
    grey = texture(4, 80, 80, blur=3)
    keypoints = np.array([[30.0, 40, 10], [50, 30, 14], [45, 55, 6]])
    larger = cv2.resize(grey, None, fx=3, fy=3, interpolation=cv2.INTER_CUBIC) / 2 + 20
    alike = keypoint_sift(grey, keypoints) @ keypoint_sift(larger, keypoints * 3 + [1, 1, 0]).T
    assert np.diag(alike).min() > 0.99
    assert alike[~np.eye(3, dtype=bool)].max() < 0.8
