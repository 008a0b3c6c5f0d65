# The paper's quality search: 80 strategies.
# docs/configs.md describes every key.

# Each group stands for every combination of its values; each combination is one hierarchy.
# For fewer boxes and a faster search, list fewer values.
strategies:
  - colour_spaces: [HSV, Lab, rgI, H, I]  # RGB, I, Lab, rgI, HSV, rgb, C, H
    similarities: [CTSF, TSF, F, S]  # any of C (colour), T (texture), S (size), F (fill)
    k: [50, 100, 150, 300]  # a higher k gives fewer and larger starting regions

min_side: 20  # pixels; raise it to keep only large boxes, lower it for small objects
max_megapixels: 0.41  # larger images are searched at this area; null for full resolution
rank: paper  # paper, consensus, learned or semantic
top: null  # keep only this many boxes per image
