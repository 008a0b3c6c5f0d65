# Section 4 of the paper, with no shortcuts: every pixel, and the nearest of all 4,000 words.
# `selsearch detector config` explains each key. It is slow: see docs/figures/recognisers.md before you start.

proposals: quality
top: null
shortlist: null

max_megapixels: 0.41
step: 1
descriptors:
  - {kind: sift, sigma: 1.2}
  - {kind: opponent, sigma: 1.2}  # plain OpponentSIFT: the paper does not define its extended form
  - {kind: rgb, sigma: 1.2}
root: false
min_contrast: 0

words: 4000
components: null
branches: 1

pyramid: [1, 2, 3, 4]
surround: false
max_points: null
knots: [0.00001, 0.00003, 0.0001, 0.0002, 0.0004, 0.0008, 0.0016, 0.0032, 0.0064, 0.015, 0.05, 0.2, 1]

cost: 10
mirror: false
proposal_positives: false
max_negatives: 20000
rounds: 2
early_images: null
sweeps: null
mine_positive_images: false
seed: 0

suppression: 0.3
voting: null
