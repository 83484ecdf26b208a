"""The generator's figures on `scar/dementia` slices, against true counterfactuals."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

import scar_datasets as scar
from scar_loaders import DEMENTIA_SLICES
from scar_models.augment.behaviour import against_truth
from scar_models.augment.conditioning import CONDITIONINGS
from scar_models.augment.predictor import fit_predictor
from scar_models.augment.sources import Source
from scar_models.augment.train import LEARNING_RATE, train
from scar_models.reports import as_markdown
from scar_models.scoring import score_counterfactuals
from scar_models.training import Plan

VENTRICLES = ("left_lateral_ventricle", "right_lateral_ventricle")
CHANGES = {
    "age": lambda v, _=None: {"age": v["age"] + (10 if v["age"] < 70 else -10)},
    "disease": lambda v, _=None: {"disease": 1 - v["disease"]},
    VENTRICLES[0]: lambda v, _=None: {VENTRICLES[0]: 1.3 * v[VENTRICLES[0]]},
}
IMAGE_CHANGES = {
    "both ventricles x 1.3": lambda v: {name: 1.3 * v[name] for name in VENTRICLES},
    "left ventricle x 1.3": CHANGES[VENTRICLES[0]],
    "disease": CHANGES["disease"],
    "sex": lambda v: {"sex": 1 - v["sex"]},
}

folder, source = Path(sys.argv[1]), Source("scar/dementia")
data = source.read("train")
test = source.read("test", 200, columns=data.columns)
truth = {
    name: source.read("test", 200, columns=data.columns, pairs=change).values
    for name, change in CHANGES.items()
}

readings = fit_predictor(data, 600, 0).read_table(test)
for column, reading, values in zip(test.columns, readings, test.values.T, strict=True):
    if column.categories:
        score = f"AUC {roc_auc_score(values, reading.diff()):.3f}"
    else:
        score = f"r {np.corrcoef(values, reading[:, 0])[0, 1]:.3f}"
    print(f"A small network reads {column.name}: {score}")

behaviour, images = [], []
for seed in range(3):
    plan = Plan(1200, LEARNING_RATE, seed=seed)
    model = train(data, folder / f"seed{seed}", plan, view=source.view)
    cohort = scar.Cohort(source.name, "test", size=30, resolution=source.resolution)
    for name, change in IMAGE_CHANGES.items():
        scores = score_counterfactuals(model.edit, cohort, change, view=DEMENTIA_SLICES)
        images.append(scores.assign(do=name))
    graphs = {kind: (kind, data.edges) for kind in CONDITIONINGS}
    graphs["causal, reversed"] = "causal", [edge[::-1] for edge in data.edges]
    for label, (kind, edges) in graphs.items():
        torch.manual_seed(seed)
        model.set_conditioning(kind, edges)
        model.fit_conditioning(data.values)
        behaviour += [
            {"do": name, "conditioning": label, **against_truth(model, test, values, name)}
            for name, values in truth.items()
        ]

moves = pd.DataFrame(behaviour).groupby(["do", "conditioning"], sort=False).mean().round(2)
print(as_markdown(moves.reset_index().sort_values("do", kind="stable")))
errors = pd.concat(images).drop(columns="id").groupby(["do", "model"], sort=False).mean()
print(as_markdown(errors.reset_index()))
