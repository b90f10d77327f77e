version: 1
name: glyphs-train
description: Learn to read small labelled images, such as handwritten letters. The pipeline glyphs applies the model.
inputs:
  glyphs: stack
steps:
  upright: {use: normalise_glyphs, glyphs: glyphs}
  features: {use: directional_features, glyphs: upright}
  fit: {use: fit_classifier, features: features}  # for a Hamming network, --set fit.method=hamming
outputs:
  model: fit
