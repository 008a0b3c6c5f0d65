"""What parts look like: local topics over a dictionary, or Gaussians over principal components.

Both models code descriptors, give each part's log likelihood ratio to the background for the
codes, and refit the parts to the features' shares. The letters on the fields are their shapes,
which a stored model is checked against.
"""

import warnings
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Self

import numpy as np
from scipy.special import entr

from selsearch_cli._support.arrays import Array
from selsearch_cli._support.jit import kernel

N_WORDS = 250
N_COMPONENTS = 15
_DICTIONARY_SAMPLES, _DICTIONARY_ROUNDS = 20_000, 6
_DICTIONARY_AXES, _WHITENING = 40, 0.3  # 0.5 would whiten fully, and blow up the noise
_WORD_VARIANCE = 5e-3  # added to each word's; a fifth of the mean variance along an axis
_PSEUDO_COUNT = 50.0  # features of background appearance that each topic is taken to have seen
_CLUTTER_MEMORY = 300.0  # the background histogram's weight, in features, against an image's own
_NEARBY = (100, 70)  # pixels across and down within which features count as one image's
_TEMPERING, _MOST_NATS = 0.5, 3.0
_LEAST_VARIANCE = 0.05  # of a Gaussian part's appearance, where that of all features is 1


@dataclass(frozen=True)
class Topics:
    """Each part is a multinomial over the words of a diagonal Gaussian mixture."""

    name: ClassVar = "topic"
    n_features: ClassVar = 100

    origin: Annotated[Array, "D"]
    axes: Annotated[Array, "AD"]
    word_weights: Annotated[Array, "K"]
    word_means: Annotated[Array, "KA"]
    word_variances: Annotated[Array, "KA"]
    background: Annotated[Array, "K"]
    parts: Annotated[Array, "PK"]

    @classmethod
    def learn(cls, objects: Array, background: Array, rng: np.random.Generator) -> Self:
        """The dictionary and the background model, from (n, D) descriptors. No parts yet."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import GaussianMixture

        origin, axes = _principal_axes(background, _DICTIONARY_AXES, _WHITENING)
        both = np.concatenate([objects, background])
        sample = both[rng.permutation(len(both))[:_DICTIONARY_SAMPLES]]
        mixture = GaussianMixture(
            min(N_WORDS, len(sample)),
            covariance_type="diag",
            reg_covar=_WORD_VARIANCE,
            max_iter=_DICTIONARY_ROUNDS,
            init_params="random_from_data",
            random_state=rng.integers(2**32),
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            mixture.fit(_directions(sample, origin, axes))
        words = mixture.weights_, mixture.means_, mixture.covariances_
        topics = cls(origin, axes, *words, background=np.empty(0), parts=np.empty(0))
        counts = np.bincount(topics.encode(background), minlength=mixture.n_components) + 1
        return replace(topics, background=counts / counts.sum())

    def encode(self, descriptors: Array) -> Array:
        """(...,) the most likely word of each of (..., D) descriptors."""
        flat = _directions(descriptors.reshape(-1, len(self.origin)), self.origin, self.axes)
        priors = np.log(self.word_weights, dtype=np.float32)[:, None]
        words = [
            (_log_gaussians(some, self.word_means, self.word_variances) + priors).argmax(0)
            for some in np.array_split(flat, len(flat) // 1000 + 1)  # to stay in the cache
        ]
        return np.concatenate(words).reshape(descriptors.shape[:-1])

    def with_parts_like(self, words: Array) -> Self:
        """Parts that favour the (P,) words of one feature each, and words near those."""
        distances = np.square(self.word_means[words, None] - self.word_means).sum(2)
        near = np.exp(-distances / (distances.mean() / 4 + 1e-9)) * self.background
        return replace(self, parts=near / near.sum(1, keepdims=True))

    def log_ratios(self, words: Array, valid: Array) -> Array:
        """(P, N, F) float32 log ratios for (N, F) words, of which the `valid` ones count.

        Clutter repeats itself: a fence or a hedge gives one word many times. So the background
        expects a word more often the more of the image's other features have it.
        """
        in_image = words + len(self.background) * np.arange(len(words))[:, None]
        repeats = np.bincount(in_image.ravel(), valid.ravel())[in_image] - valid
        return self._log_ratios(words, repeats, valid.sum(1, keepdims=True) - valid)

    def local_log_ratios(self, words: Array, places: Array) -> Array:
        """(P, F): the same for (F,) words of a large image, where only repeats nearby count."""
        return self._log_ratios(words, *_count_nearby(words, *places.T.copy()))

    def _log_ratios(self, words: Array, repeats: Array, others: Array) -> Array:
        expected = (_CLUTTER_MEMORY * self.background[words] + repeats) / (_CLUTTER_MEMORY + others)
        ratios = np.log(self.parts, dtype=np.float32).take(words, axis=1)
        ratios -= np.log(expected, dtype=np.float32)
        return ratios

    def refit(self, words: Array, shares: Array) -> Self:
        counts = _PSEUDO_COUNT * self.background + [
            np.bincount(words.ravel(), share.ravel(), len(self.background)) for share in shares
        ]
        return replace(self, parts=counts / counts.sum(1, keepdims=True))

    def penalty(self) -> float:
        """The pseudo-counts' term in the free energy."""
        return _PSEUDO_COUNT * float((np.log(self.background / self.parts) @ self.background).sum())

    def vagueness(self, areas: Array) -> Array:
        """(P,): the entropy of each part's words, less the background's."""
        return entr(self.parts).sum(1) - entr(self.background).sum()


@dataclass(frozen=True)
class Gaussians:
    """Each part is a diagonal Gaussian, and the background a full one, over whitened PCA."""

    name: ClassVar = "gaussian"
    n_features: ClassVar = 50

    origin: Annotated[Array, "D"]
    axes: Annotated[Array, "KD"]
    background_mean: Annotated[Array, "K"]
    background_covariance: Annotated[Array, "KK"]
    means: Annotated[Array, "PK"]
    variances: Annotated[Array, "PK"]

    @classmethod
    def learn(cls, objects: Array, background: Array, rng: np.random.Generator) -> Self:
        """The components and the background model, from (n, D) descriptors. No parts yet."""
        origin, axes = _principal_axes(np.concatenate([objects, background]), N_COMPONENTS, 0.5)
        codes = (background - origin) @ axes.T
        covariance = np.cov(codes.T) + 1e-3 * np.eye(N_COMPONENTS)
        return cls(origin, axes, codes.mean(0), covariance, np.empty(0), np.empty(0))

    def encode(self, descriptors: Array) -> Array:
        """(..., K) float32 components of (..., D) descriptors."""
        return ((descriptors - self.origin) @ self.axes.T).astype(np.float32)

    def with_parts_like(self, codes: Array) -> Self:
        """Broad parts around the (P, K) codes of one feature each."""
        return replace(self, means=codes, variances=np.ones(codes.shape))

    def log_ratios(self, codes: Array, valid: Array) -> Array:
        """(P, N, F) float32 log ratios for (N, F, K) codes."""
        flat = codes.reshape(-1, codes.shape[-1])
        root = np.linalg.cholesky(self.background_covariance)
        whitened = (flat - self.background_mean) @ np.linalg.inv(root).T.astype(np.float32)
        ratios = _log_gaussians(flat, self.means, self.variances)
        ratios += np.einsum("nk,nk->n", whitened, whitened) / 2 + float(np.log(np.diag(root)).sum())
        return ratios.reshape(len(self.means), *codes.shape[:-1])

    def local_log_ratios(self, codes: Array, places: Array) -> Array:
        """(P, F) for (F, K) codes of a large image. Gaussians overrate single features, which
        among so many would decide the score, so the ratios are tempered and capped."""
        ratios = _TEMPERING * self.log_ratios(codes, np.ones(len(codes), bool))
        return ratios.clip(max=_MOST_NATS)

    def refit(self, codes: Array, shares: Array) -> Self:
        flat, shares = codes.reshape(-1, codes.shape[-1]), shares.reshape(len(shares), -1)
        counts = shares.sum(1, keepdims=True, dtype=np.float64) + 1e-20
        means = shares @ flat / counts
        variances = shares @ np.square(flat) / counts - np.square(means)
        return replace(self, means=means, variances=variances.clip(_LEAST_VARIANCE))

    def penalty(self) -> float:
        return 0.0

    def vagueness(self, areas: Array) -> Array:
        """(P,): the log of each part's area, which grows with its covariance's determinant."""
        return np.log(areas)


Appearance = Topics | Gaussians
APPEARANCES: dict[str, type[Appearance]] = {"topic": Topics, "gaussian": Gaussians}


def _principal_axes(descriptors: Array, count: int, whitening: float) -> tuple[Array, Array]:
    """The mean (D,), and (count, D) axes, each divided by its variance to a power."""
    covariance = np.cov(descriptors, rowvar=False, dtype=descriptors.dtype)
    variances, axes = np.linalg.eigh(covariance)
    variances, axes = variances[::-1][:count].clip(0), axes.T[::-1][:count]
    # An axis's sign is arbitrary. As in scikit-learn's PCA, its largest entry is made positive.
    axes = axes * np.sign(np.take_along_axis(axes, np.abs(axes).argmax(1, keepdims=True), 1))
    return descriptors.mean(axis=0), axes / (variances[:, None] + 1e-6) ** whitening


def _directions(descriptors: Array, origin: Array, axes: Array) -> Array:
    """(n, A) unit vectors. In plain SIFT space, most words would go to a few strong edges."""
    projected = (descriptors - origin) @ axes.T
    return projected / (np.linalg.norm(projected, axis=1, keepdims=True) + 1e-9)


def _log_gaussians(points: Array, means: Array, variances: Array) -> Array:
    """(m, n) float32 log densities of (n, D) points under m diagonal Gaussians, but for the
    constant in 2π."""
    factors = np.c_[means / variances, -0.5 / variances].astype(np.float32)
    logs = factors @ np.c_[points, np.square(points)].T
    logs -= (np.square(means) / variances + np.log(variances)).sum(1, keepdims=True) / 2
    return logs


@kernel
def _count_nearby(words: Array, xs: Array, ys: Array) -> tuple[Array, Array]:
    """For each feature, how many others nearby have its word, and how many there are."""
    repeats, others = np.empty(len(words)), np.empty(len(words))
    for i in range(len(words)):
        n_same = n_near = 0
        for j in range(len(words)):
            near = (abs(xs[i] - xs[j]) < _NEARBY[0]) & (abs(ys[i] - ys[j]) < _NEARBY[1])
            n_same, n_near = n_same + (near & (words[i] == words[j])), n_near + near
        repeats[i], others[i] = n_same - 1, n_near - 1
    return repeats, others
