name: collider
description: >-
  Two independent causes of one volume, as in the SCAR paper. A and B enlarge the left lateral
  ventricle.
splits: {train: 1000, validation: 100, test: 200}
anatomy: {atlas: default, spread: 0.3, neighbours: free}
variables:
  A: truncnormal(75, 10, 55, 95)
  B: categorical(0.3, 0.5, 0.2)
  left_lateral_ventricle: baseline * (0.8 + 0.0041 * (A - 55) + 0.11 * B + uniform(0, 0.016))
