# The quickest search: 25 strategies at reduced scales.
# docs/configs.md describes every key.

# The search of `selsearch tune` chose these on PASCAL VOC 2007 train. Each line is one
# segmentation. Delete lines for fewer boxes; a higher k gives fewer and larger starting regions.
strategies:
  - {scale: 0.21, colour_spaces: I, sigma: 0.4, neighbours: 4, k: 100, min_region: 5,
     similarities: [CSF, F, S, TSF]}
  - {scale: 0.21, colour_spaces: I, sigma: 0.4, neighbours: 4, k: 300, min_region: 5,
     similarities: [CS, CSF, F, S, TS]}
  - {scale: 0.29, colour_spaces: HSV, sigma: 0.45, neighbours: 4, k: 100, min_region: 10,
     similarities: [CSF, F, S, TS]}
  - {scale: 0.29, colour_spaces: HSV, sigma: 0.45, neighbours: 4, k: 300, min_region: 10,
     similarities: [CS, CSF, F, S, TSF]}
  - {scale: 0.29, colour_spaces: Lab, sigma: 0.45, neighbours: 4, k: 100, min_region: 10,
     similarities: [CS, CSF, CTSF, F, S, TS, TSF]}

# These search each tile, with --object-size or --full-resolution.
tile_strategies:
  - {scale: 0.42, colour_spaces: HSV, sigma: 0.4, neighbours: 4, k: 100, min_region: 6,
     similarities: [CF, F]}
  - {scale: 0.5, colour_spaces: I, sigma: 0.4, neighbours: 4, k: 100, min_region: 6,
     similarities: [F, TSF]}

min_side: 8  # pixels; raise it to keep only large boxes
max_megapixels: 0.41  # larger images are first reduced to this area; null for full resolution
rank: consensus  # paper, consensus or learned
top: 2500  # keep only this many boxes an image; null for all
top_grows: true  # with tiles, `top` is per 0.41 searched megapixels
