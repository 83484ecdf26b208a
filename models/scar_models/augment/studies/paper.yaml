# The paper's whole grid. It trains 156 generators.
source: scar/dementia
target: disease
attribute: sex
age: age
pool_size: 22000
train_size: 10000
test_size: 2000
shift: {scan.noise: 0.05, scan.gamma: 0.8, scan.bias: 0.08, scan.blur: 1}
biases: [0.5, 0.8, 0.9, 0.95]
labels: [1, 0.2, 0.1, 0.05, 0.01]
seeds: [0, 1, 2]
generator_steps: 3000
classifier_steps: 1000
