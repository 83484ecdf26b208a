name: confounded
description: >-
  A hidden common cause. U raises A and enlarges the left lateral ventricle, so the two are
  correlated though A has no effect on it. A does shrink the left hippocampus.
splits: {train: 1000, validation: 100, test: 200}
anatomy: {atlas: default, spread: 0.3}
variables:
  U: truncnormal(0, 1, -2, 2)
  A: 75 + 7 * U + uniform(-8, 8)
  left_lateral_ventricle: baseline * (1 + 0.091 * U + uniform(-0.018, 0.018))
  left_hippocampus: baseline * (1 - 0.008 * (A - 75) + uniform(-0.018, 0.018))
hidden: [U]
