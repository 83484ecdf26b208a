"""Write the dataset card of each built-in recipe to cards/."""

from pathlib import Path

import scar_datasets as scar
from scar_datasets.plots.preview import DPI, preview_figure
from scar_datasets.plots.slices import save
from scar_datasets.publish.card import PREVIEW, card_of_recipe
from scar_datasets.simulate.recipe import built_in_recipes

for name in built_in_recipes():
    folder = Path(__file__).parents[1] / "cards" / name.removeprefix("scar/")
    save(preview_figure(scar.Cohort(name)), folder / PREVIEW, DPI)
    (folder / "README.md").write_text(
        card_of_recipe(name).replace("](NOTICE.txt)", "](../../NOTICE)"), "utf-8"
    )
