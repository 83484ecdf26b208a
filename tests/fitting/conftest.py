import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def people():
    """300 made-up people, with hippocampi in ml that shrink by 0.5% a year."""
    rng = np.random.default_rng(0)
    age, head = rng.uniform(50, 90, 300).round(2), rng.normal(0, 0.08, 300)
    sex = rng.choice(["F", "M"], 300, p=[0.6, 0.4])
    factor = np.exp(-0.005 * (age - 70) + 0.08 * (sex == "M") + head)
    return pd.DataFrame(
        {
            "subject": [f"sub-{n:03}" for n in range(300)],
            "age": age,
            "sex": sex,
            "left_hippocampus": (3.5 * factor * rng.lognormal(0, 0.02, 300)).round(4),
            "right_hippocampus": (3.8 * factor * rng.lognormal(0, 0.02, 300)).round(4),
        }
    )
