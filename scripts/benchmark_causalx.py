"""What the SCM adds to the CPU time of segmenting one case, on one thread."""

import copy
from functools import partial

import numpy as np
import torch
from yardstick import cpu_seconds

import scar_datasets as scar
from scar_models.causalx.inference import predict
from scar_models.causalx.network import CausalXNet

torch.set_num_threads(1)
image, model = scar.Cohort("tumor", "test", size=1)[0]["image"], CausalXNet.load()
backbone = copy.deepcopy(model)
backbone.scm = None
runs = [[cpu_seconds(partial(predict, m, image), 1) for m in (model, backbone)] for _ in range(3)]
full, bare = np.median(runs, axis=0)
print(f"With the SCM {full:.2f} s, without {bare:.2f} s: it adds {full / bare - 1:.0%}")
