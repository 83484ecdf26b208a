name: dementia
description: >-
  Age causes disease, both enlarge the lateral ventricles, and disease shrinks the hippocampi. Sex
  changes only the shape of the head, and the site only the scan.
splits: {train: 2000, validation: 200, test: 1000}
anatomy: {brains: colin27, spread: 0.4}
# The slope of 0.019 a year is that of log ventricle volume in the IXI scans, at equal head size.
# Their hippocampi lose under 0.1% a year, so age has no direct edge to them.
variables:
  age: truncnormal(70, 9, 50, 90)
  sex: bernoulli(0.5)
  site: bernoulli(0.3)
  disease: bernoulli(sigmoid(0.12 * (age - 70)))
  left_lateral_ventricle: baseline * exp(0.1 + 0.019 * (age - 70) + 0.3 * disease + uniform(-0.04, 0.04))
  right_lateral_ventricle: baseline * exp(0.1 + 0.019 * (age - 70) + 0.3 * disease + uniform(-0.04, 0.04))
  left_hippocampus: baseline * (1 - 0.2 * disease + truncnormal(0, 0.07, -0.18, 0.18))
  right_hippocampus: baseline * (1 - 0.2 * disease + truncnormal(0, 0.07, -0.18, 0.18))
  anatomy.elongation: 0.95 + 0.11 * sex + uniform(-0.01, 0.01)
  scan.noise: (0.015 + 0.02 * site) * uniform(0.8, 1.2)
  scan.bias: 0.03 + 0.03 * site
  scan.gamma: 1 + 0.25 * site + uniform(-0.05, 0.05)
