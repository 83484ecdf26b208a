name: shortcut
description: >-
  A bias that a model can take for the disease. Disease enlarges the left lateral ventricle. In one
  group the right putamen is bent and brighter, and in training that group has most of the disease.
  In the test split, group and disease are independent.
splits:
  train: 1000
  validation: 200
  test: {size: 1000, do: {disease: bernoulli(0.5)}}
anatomy: {atlas: default, spread: 0.3}
variables:
  group: bernoulli(0.5)
  disease: bernoulli(0.1 + 0.8 * group)
  left_lateral_ventricle: baseline * (1 + 0.3 * disease + uniform(-0.15, 0.15))
  shape.right_putamen: 2 * group
  intensity.right_putamen: 1 + 0.1 * group
  scan.noise: 0.02
