version: 1
name: brain-tissue
description: Tissue maps and volumes from a T1-weighted head.
inputs:
  image: intensity
  mask: {kind: mask, default: brain}
steps:
  brain: {use: brain_mask, image: image}
  classes:
    use: fuzzy_cmeans
    image: image
    mask: mask
    classes: 3
    bias: true
    spatial: 0.65
    robust: true
  tissue:
    use: name_tissues
    labels: classes.labels
    memberships: classes.memberships
    contrast: t1
  volumes:
    use: volumes
    labels: tissue.labels
    column: tissue
    note: CSF is only what lies inside the brain mask, so the total is not intracranial volume.
  quality: {use: tissue_quality, image: image, corrected: classes.corrected, labels: tissue.labels}
outputs:
  mask: mask
  tissue: tissue.labels
  memberships: tissue.memberships
  corrected: classes.corrected
  volumes: volumes
  quality: quality
tune:  # what `imgpipe tune` may change
  classes.m: {low: 1.2, high: 3.5}
  classes.spatial: {low: 0, high: 1.5}
  classes.bias: [true, false]
  classes.robust: [true, false]
