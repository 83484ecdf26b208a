name: mediator
description: >-
  A volume between a cause and an outcome. A shrinks the left hippocampus, and lowers the score Y
  both through that volume and directly.
splits: {train: 1000, validation: 100, test: 200}
anatomy: {atlas: default, spread: 0.3}
variables:
  A: truncnormal(75, 10, 55, 95)
  left_hippocampus: baseline * (1 - 0.0091 * (A - 75) + uniform(-0.018, 0.018))
  Y: 25 + 4 * (left_hippocampus - 3.8) - 0.1 * (A - 75) + laplace(0, 0.7)
