version: 1
name: nuclei
description: Count and measure fluorescent nuclei, in 2D or 3D.
inputs:
  image: intensity
  markers: {kind: labels, default: seeds}  # one label in each nucleus
steps:
  channel: {use: pick, image: image}  # of several, choose with --set channel.index=N
  clean: {use: despeckle, image: channel}
  # Lengths in % are shares of the radius found here, so any magnification works.
  size: {use: object_size, image: clean}
  smooth: {use: gaussian, image: clean, sigma: 10%, scale: size}
  flat: {use: subtract_background, image: smooth, radius: 300%, scale: size}
  inside: {use: threshold, image: flat, method: li, above_noise: 3, scale: size}
  # Trim the glow around bright nuclei, then open the valleys between neighbours.
  trimmed: {use: local_threshold, image: flat, mask: inside, reference: max, factor: 0.35, radius: 70%, scale: size}
  parted: {use: local_threshold, image: flat, mask: trimmed, reference: mean, factor: 0.9, radius: 70%, scale: size}
  solid: {use: fill_holes, mask: parted}
  depth: {use: distance, mask: solid}
  hills: {use: gaussian, image: depth, sigma: 20%, scale: size}
  seeds: {use: peaks, image: hills, mask: solid, prominence: 1.5%, connectivity: 2, scale: size}
  split: {use: watershed, image: hills, markers: markers, mask: solid, invert: true, connectivity: 2}
  nuclei: {use: filter_size, labels: split, min_radius: 40%, scale: size}
  table: {use: measure, labels: nuclei, image: image}
outputs:
  labels: nuclei
  objects: table
tune:  # what `imgpipe tune` may change
  smooth.sigma: {low: 2%, high: 60%, log: true}
  flat.radius: {low: 100%, high: 1000%, log: true}
  inside.method: [li, otsu]
  trimmed.factor: {low: 0, high: 0.7}
  parted.factor: {low: 0.5, high: 1.1}
  hills.sigma: {low: 3%, high: 80%, log: true}
  seeds.prominence: {low: 0.2%, high: 40%, log: true}
  nuclei.min_radius: {low: 0%, high: 80%}
