name: alzheimer
description: >-
  Four yearly visits of people with and without Alzheimer's disease. Age and APOE raise amyloid, which
  raises tau, which decides the diagnosis and speeds atrophy of the medial temporal and parietal lobes
  (the hippocampus loses 1.4% a year in controls and 4.7% in patients; Barnes et al. 2009).
  A treatment slows that, and is mostly given to those who decline fastest. People who score low drop
  out.
splits: {train: 1000, validation: 100, test: 200}
anatomy: {atlas: default, spread: 0.4, field_of_view: [176, 224, 176]}
# The hippocampus loses 1.4% a year in controls and 4.7% in patients (Barnes et al. 2009), and about 3%
# in MCI (Jack et al. 2000). The ventricles grow by 1.9% for each year of age, as in the IXI scans. The
# other numbers are illustrative, and the treatment is invented.
variables:
  age: truncnormal(73, 7, 55, 90)
  sex: categorical(F=0.5, M=0.5)
  apoe4: binomial(2, 0.22)
  site: categorical(0.5, 0.3, 0.2)
  amyloid: sigmoid(-0.7 + 0.05 * (age - 73) + 1.2 * apoe4 + normal(0, 1))
  tau: sigmoid(-2.3 + 4 * amyloid + 0.2 * (sex == "F") + normal(0, 0.7))
  diagnosis: "'CN' if tau < 0.45 else 'MCI' if tau < 0.7 else 'AD'"
  rate: choose(diagnosis, CN=0.0141, MCI=0.03, AD=0.0481) * truncnormal(1, 0.25, 0.5, 1.5)
  treated: bernoulli(sigmoid(90 * (rate - 0.03)))
  vascular: truncnormal(0, 0.7, -1.5, 1.5)
  anatomy.size: choose(sex, F=0.95, M=1.05)
  scan.gamma: choose(site, 1, 1.1, 0.92)
visits:
  count: 4
  attend: 1 if visit == 0 else previous(attend) * bernoulli(sigmoid(2.5 + 0.25 * (previous(mmse) - 26)))
  variables:
    years: 0 if visit == 0 else previous(years) + uniform(0.8, 1.2)
    treatment: treated * (visit > 0)
    loss: 0.2 * tau if visit == 0 else previous(loss) + (1 - 0.3 * treatment) * rate * (years - previous(years))
    hippocampus: baseline * exp(-loss)
    amygdala: baseline * exp(-0.7 * loss)
    entorhinal_cortex: baseline * exp(-0.6 * loss)
    parietal_cortex: baseline * exp(-0.3 * loss)
    lateral_ventricle: baseline * exp(0.019 * (age - 73 + years) + 1.2 * loss)
    lesions.volume: exp(1.2 + 0.05 * (age - 73 + years) + vascular)
    mmse: round(clip(31 - 32 * loss - 0.05 * lesions.volume + normal(0, 1.3), 0, 30))
    scan.noise: choose(site, 0.015, 0.025, 0.02) * uniform(0.8, 1.2)
    scan.bias: 0.05
    head.pitch: truncnormal(0, 3, -6, 6)
    head.yaw: truncnormal(0, 2, -4, 4)
    head.z: uniform(-2, 2)
missing: {amyloid: bernoulli(0.3), tau: bernoulli(0.3)}
