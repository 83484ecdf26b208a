name: selection
description: >-
  Two independent causes that selection makes dependent. Age enlarges the lateral ventricles, and a
  genetic risk shrinks the hippocampi. Both bring people to the clinic, so among those who are scanned
  the young have the higher risk, and age seems to enlarge the hippocampi.
splits:
  train: 1000
  validation: 100
  test: {size: 200, do: {select: 1}} # everyone
anatomy: {atlas: default, spread: 0.3}
variables:
  age: truncnormal(70, 8, 50, 90)
  risk: truncnormal(0, 1, -2.5, 2.5)
  lateral_ventricle: baseline * exp(0.019 * (age - 70) + uniform(-0.04, 0.04))
  hippocampus: baseline * (1 - 0.08 * risk + uniform(-0.02, 0.02))
select: bernoulli(sigmoid(3 * ((age - 70) / 8 + risk - 0.7)))
