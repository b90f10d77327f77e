version: 1
name: brain-tissue-t1-t2
description: Tissue maps and volumes from a T1 and a T2 of one head.
inputs:
  image: intensity  # the T1, whose grid the results take
  t2: intensity
  mask: {kind: mask, default: brain}
steps:
  brain: {use: brain_mask, image: image}
  aligned: {use: align, image: t2, to: image}
  # Brain that the T2 does not cover is classified by the T1 alone.
  covered: {use: fill_missing, image: aligned, guide: image, mask: mask}
  both: {use: stack, images: [image, covered]}
  # The T2 gets half a say: it tells GM from WM less well, and resampling blurs it.
  head: {use: brain-tissue, image: both, mask: mask, classes.weights: [1, 0.5]}
outputs:
  mask: mask
  tissue: head.tissue
  memberships: head.memberships
  corrected: head.corrected
  volumes: head.volumes
  quality: head.quality
