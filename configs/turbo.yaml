# The quickest search: 22 strategies at reduced scales.
# docs/configs.md describes every key.

# These were chosen on photos and five other kinds of scene; see docs/tuning.md. Each line is one
# segmentation. Delete lines for fewer boxes; a higher k gives fewer and larger starting regions.
strategies:
  - {scale: 0.25, colour_spaces: HSV, sigma: 0.4, neighbours: 4, k: 100, min_region: 12,
     similarities: [CSF, F, S, TSF]}
  - {scale: 0.25, colour_spaces: HSV, sigma: 0.4, neighbours: 4, k: 300, min_region: 12,
     similarities: [CS, CTSF, F, S, TS, TSF]}
  - {scale: 0.29, colour_spaces: HSV, sigma: 0.4, neighbours: 4, k: 100, min_region: 5,
     similarities: [F, S]}
  - {scale: 0.29, colour_spaces: I, sigma: 0.4, neighbours: 4, k: 100, min_region: 5,
     similarities: [CSF, F, S, TSF]}
  - {scale: 0.29, colour_spaces: I, sigma: 0.4, neighbours: 4, k: 300, min_region: 12,
     similarities: [CSF, CTSF, F, S, TS, TSF]}

# These search each tile, with --object-size or --full-resolution.
tile_strategies:
  - {scale: 0.42, colour_spaces: HSV, sigma: 0.4, neighbours: 4, k: 100, min_region: 6,
     similarities: [CF, F]}
  - {scale: 0.5, colour_spaces: I, sigma: 0.4, neighbours: 4, k: 100, min_region: 6,
     similarities: [F, TSF]}

min_side: 4  # pixels; raise it to keep only large boxes
max_megapixels: 0.5  # larger images are first reduced to this area; null for full resolution
rank: consensus  # paper, consensus, learned or semantic
top: 3000  # keep only this many boxes per image; null for all
top_grows: true  # with tiles, `top` is per 0.5 searched megapixels
