"""Generate every built-in recipe, and push it to a namespace of yours on the Hub. It resumes."""

from pathlib import Path

import click

import scar_datasets as scar
from scar_datasets.simulate.recipe import built_in_recipes


@click.command(help=__doc__)
@click.argument("namespace")
@click.option("--folder", type=Path, default="scar", show_default=True, help="Where to generate.")
@click.option("--size", type=int, help="Subjects in each split.")
@click.option("--resolution", type=float)
@click.option("--public", is_flag=True)
def main(
    namespace: str, folder: Path, size: int | None, resolution: float | None, public: bool
) -> None:
    for recipe in built_in_recipes():
        name = recipe.removeprefix("scar/")
        scar.generate(recipe, folder / name, size=size, resolution=resolution, progress=True)
        print(scar.push(folder / name, f"{namespace}/{name}", public=public, progress=True))


if __name__ == "__main__":
    main()
