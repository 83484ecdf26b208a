name: tumor
description: >-
  Gliomas in four contrasts. Age and grade cause a tumor's size, necrosis and enhancement, and the
  site causes the scan.
splits: {train: 1000, validation: 100, test: 200}
anatomy: {atlas: default, spread: 1.0}
variables:
  age: truncnormal(57, 14, 20, 85)
  grade: bernoulli(sigmoid(1.6 + 0.05 * (age - 57)))
  site: categorical(0.4, 0.35, 0.25)
  tumor.volume: exp(truncnormal(3.9 + 0.35 * grade + 0.004 * (age - 57), 0.7, 1.6, 5.35))
  tumor.core: uniform(0.15, 0.7)
  tumor.necrosis: >-
    truncnormal(0.08 + 0.25 * grade + 0.002 * (age - 57), 0.08 + 0.1 * grade, 0, 0.8)
  tumor.enhancement: >-
    bernoulli(0.2 + 0.79 * grade) * truncnormal(0.45 + 0.22 * grade + 0.002 * (age - 57), 0.18, 0.3, 1)
  tumor.mass_effect: uniform(0.1, 1)
  scan.noise: (0.008 + 0.005 * site) * uniform(0.7, 1.3)
  scan.bias: (0.04 + 0.03 * (site == 1)) * uniform(0.5, 1.5)
  scan.gamma: 1 + 0.12 * (site == 1) - 0.1 * (site == 2) + uniform(-0.05, 0.05)
  scan.blur: 0.25 * site * uniform(0.6, 1.3)
