version: 1
name: lesion
description: Outline one bright lesion on a FLAIR or T2 head.
inputs:
  image: intensity
  mask: {kind: mask, default: head}   # where to look
  core: {kind: mask, default: found}  # a rough blob inside the lesion
steps:
  head: {use: head_interior, image: image}
  found: {use: find_lesion, image: image, mask: mask}
  around: {use: morphology, mask: core, operation: dilate, radius: 15 mm}
  smooth: {use: gaussian, image: image, sigma: 0.7 mm}
  classes: {use: fuzzy_cmeans, image: smooth, mask: around, classes: 4}
  markers: {use: lesion_markers, image: smooth, labels: classes.labels, core: core}
  edges: {use: gradient_magnitude, image: smooth, sigma: 0}
  basins: {use: watershed, image: edges, markers: markers, mask: around}
  inside: {use: select_labels, labels: basins, keep: 1}
  lesion: {use: fill_holes, mask: inside}
  volume: {use: volumes, labels: lesion, column: lesion}
outputs:
  lesion: lesion
  volume: volume
tune:  # what `imgpipe tune` may change
  around.radius: {low: 5 mm, high: 30 mm, log: true}
  smooth.sigma: {low: 0.3 mm, high: 3 mm, log: true}
  classes.classes: {low: 2, high: 6}
