name: fork
description: >-
  One cause of two volumes, as in the SCAR paper. A enlarges the left lateral ventricle and shrinks
  the left hippocampus.
splits: {train: 1000, validation: 100, test: 200}
anatomy: {atlas: default, spread: 0.3, neighbours: free}
variables:
  A: truncnormal(75, 10, 55, 95)
  left_lateral_ventricle: baseline * (1 + 0.0091 * (A - 75) + uniform(-0.018, 0.018))
  left_hippocampus: baseline * (1 - 0.0091 * (A - 75) + uniform(-0.018, 0.018))
