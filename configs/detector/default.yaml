proposals: fast
top: null
max_megapixels: 0.41
step: 2
descriptors:
  - {kind: sift, sigma: 1.2}
  - {kind: opponent, sigma: 2}
  - {kind: sift, sigma: 2.7}
root: true
min_contrast: 0.5
words: 4000
components: 48
branches: 50
pyramid: [1, 2, 3, 4]
max_points: 2304
knots: [0.0004, 0.0012, 0.004, 0.012, 0.04]
cost: 10
mirror: true
max_negatives: 5000
rounds: 2
suppression: 0.3
seed: 0
voting: 0.15
mine_positive_images: true
