version: 1
name: refine
description: Outline a bright lesion with a random walker and a level set, beside the watershed.
inputs:
  image: intensity
  mask: {kind: mask, default: head}        # where to look
  seeds: {kind: labels, default: markers}  # 1 in the lesion, and 2 outside it
steps:
  # The seeds of the pipeline lesion.
  head: {use: head_interior, image: image}
  core: {use: find_lesion, image: image, mask: mask}
  around: {use: morphology, mask: core, operation: dilate, radius: 15 mm}
  smooth: {use: gaussian, image: image, sigma: 0.7 mm}
  classes: {use: fuzzy_cmeans, image: smooth, mask: around, classes: 4}
  markers: {use: lesion_markers, image: smooth, labels: classes.labels, core: core}
  # A flood from them, to compare with.
  edges: {use: gradient_magnitude, image: smooth, sigma: 0}
  basins: {use: watershed, image: edges, markers: seeds}
  basin: {use: select_labels, labels: basins, keep: 1}
  flooded: {use: fill_holes, mask: basin}
  # The walker does not leak through a weak edge, and the level set then places the boundary.
  walk: {use: random_walker, image: image, seeds: seeds, beta: 2000}
  likeliest: {use: select_labels, labels: walk.labels, keep: 1}
  walked: {use: fill_holes, mask: likeliest}
  surface: {use: level_set, image: image, mask: walked, reach: 2 mm}
  volume: {use: volumes, labels: surface.mask, column: lesion}
outputs:
  lesion: surface.mask
  distance: surface.distance
  walked: walked
  flooded: flooded
  volume: volume
tune:  # what `imgpipe tune` may change
  walk.beta: {low: 100, high: 20000, log: true}
  surface.edge: {low: 0, high: 2}
  surface.smoothing: {low: 0.02, high: 1, log: true}
