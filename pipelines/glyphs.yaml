version: 1
name: glyphs
description: Read small images with a model from glyphs-train, and score those that have labels.
inputs:
  glyphs: stack
  model: model
steps:
  upright: {use: normalise_glyphs, glyphs: glyphs}
  features: {use: directional_features, glyphs: upright}
  read: {use: classify, features: features, model: model}
  score: {use: accuracy, predictions: read}
  mistakes: {use: confusion, predictions: read}
outputs:
  accuracy: score
  confusion: mistakes
  predictions: read
