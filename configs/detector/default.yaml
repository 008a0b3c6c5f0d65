# The paper's detector, with shortcuts for speed and a few additions for accuracy.
# In your own file, give only the keys that you change: the others keep these values.

# Candidate boxes
proposals: balanced  # a preset of `selsearch config`, a YAML file, or the search's own keys
top: 600             # only each image's first N proposals; null for all
shortlist: 150       # after a quick look, only so many are scored, except in a crowd; null for all

# Descriptors
max_megapixels: 0.41  # a larger image is described at this area
step: 2               # pixels between descriptors. Accuracy falls steeply as this grows.
descriptors:          # kind: sift (grey), opponent or rgb. A descriptor spans 12 sigmas.
  - {kind: sift, sigma: 0.7}
  - {kind: sift, sigma: 2}
  - {kind: opponent, sigma: 1.2}
root: true            # RootSIFT
min_contrast: 0.5     # fainter gradients, in grey levels per pixel, are not normalised up

# Codebooks, one for each descriptor
words: 4000
components: 48  # PCA before the words are looked up; null for none
branches: 50    # the first level of a tree of words; with mirror: false, 1 compares with every word

# A box's histogram
pyramid: [1, 2, 3, 4]  # each level's cells per side
surround: true         # four more cells: strips around the box, a quarter of it deep
max_points: 12000      # a larger box counts an even sample of its points; null for all
# The shares of a box's points at which the kernel is exact. It is interpolated between them, and
# flat beyond the last.
knots: [0.0001, 0.0003, 0.001, 0.003, 0.009, 0.027]

# Training
cost: 10                    # the SVM's C, for a kernel scaled so that K(x, x) = 1
mirror: true                # learn from mirror images too. Use false to tell left from right.
proposal_positives: true    # an object's best proposal is a positive too, from 60% overlap
max_negatives: 1000         # first negatives per class
rounds: 2                   # of hard negatives
early_images: 600           # the images of each round but the last; null for all
sweeps: 4                   # the solver's most passes over the examples; null until it converges
mine_positive_images: true  # take hard negatives from images that have the class too
seed: 0

# Detection
suppression: 0.3  # drop a box that overlaps a better one of its class by more
voting: 0.15      # average each box with those it suppressed, weighing a score this much lower
                  # by 1/e; null keeps the proposal as it is
