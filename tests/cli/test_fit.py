import numpy as np
import pandas as pd
import pytest
from PIL import Image

import scar_datasets as scar


def test_fit_writes_a_recipe_and_compares_it_with_the_table(cli, tmp_path):
    rng = np.random.default_rng(0)
    age, sex = rng.uniform(50, 90, 60), rng.choice(["F", "M"], 60)
    volume = 3700 * np.exp(-0.008 * (age - 70) + rng.normal(0, 0.05, 60))
    pd.DataFrame({"age": age, "sex": sex, "Left-Hippocampus": volume}).to_csv(tmp_path / "t.csv")
    command = "fit", tmp_path / "t.csv", "--graph 'sex -> age -> left_hippocampus' --workers 1"
    printed = cli(*command, "--size 100 -o", tmp_path / "mine.yaml")

    recipe = scar.Recipe.load(tmp_path / "mine.yaml")
    assert (recipe.name, list(recipe.model)) == ("mine", ["sex", "age", "left_hippocampus"])
    (line,) = (line for line in printed.splitlines() if line.startswith("left_hippocampus"))
    real, simulated = map(float, line.split()[-2:])
    assert real == pytest.approx(volume.mean() / 1000, abs=0.006)
    assert simulated == pytest.approx(real, rel=0.04)
    assert Image.open(tmp_path / "mine-check.png").width > 1000
    assert cli(*command, "-o -") == recipe.to_yaml().replace("name: mine", "name: fitted")
