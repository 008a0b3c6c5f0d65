# The candidates of `selsearch tune`: 1,344 strategies on 168 segmentations.
# Settings other than `strategies` are copied into the tuned config.
# Scales are close together because each puts the edges of its boxes on another grid.
strategies:
  - &coarsest
    colour_spaces: [I, Lab, rgI, HSV, rgb, H]
    similarities: [CTSF, TSF, CSF, CF, CS, TS, F, S]
    scale: [0.21, 0.25]
    sigma: 0.4
    neighbours: 4
    k: [100, 300]
    min_region: [5, 12]
  - {<<: *coarsest, scale: 0.29, sigma: 0.45, neighbours: [4, 8], min_region: 10}
  - {<<: *coarsest, scale: [0.33, 0.38], sigma: 0.45, min_region: [7, 18]}
  - {<<: *coarsest, scale: [0.43, 0.5], sigma: 0.5, min_region: 18}
  - {<<: *coarsest, scale: 0.65, sigma: 0.6, min_region: 20}
  - {<<: *coarsest, scale: 1, sigma: 0.7, min_region: 30}

min_side: 4
max_megapixels: 0.5
rank: consensus
