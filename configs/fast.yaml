# The paper's fast search: 8 strategies.
# docs/configs.md describes every key.

# Each group stands for every combination of its values; each combination is one hierarchy.
# For fewer boxes and a faster search, list fewer values.
strategies:
  - colour_spaces: [HSV, Lab]  # RGB, I, Lab, rgI, HSV, rgb, C, H
    similarities: [CTSF, TSF]  # any of C (colour), T (texture), S (size), F (fill)
    k: [50, 100]  # a higher k gives fewer and larger starting regions

min_side: 20  # pixels; raise it to keep only large boxes, lower it for small objects
max_megapixels: 0.41  # larger images are searched at this area; null for full resolution
rank: paper  # paper, consensus, learned or semantic
top: null  # keep only this many boxes per image
