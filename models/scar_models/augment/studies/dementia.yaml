# The study whose figures are published: strong bias, with all labels and with a tenth.
source: scar/dementia
target: disease
attribute: sex
age: age
pool_size: 2600
train_size: 1200
test_size: 600
shift: {scan.noise: 0.05, scan.gamma: 0.8, scan.bias: 0.08, scan.blur: 1}
biases: [0.95]
labels: [1, 0.1]
seeds: [0, 1, 2]
generator_steps: 800
classifier_steps: 300
