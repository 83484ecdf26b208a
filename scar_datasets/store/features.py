"""The types of a sample's keys, as Hugging Face `datasets` describes them."""

from collections.abc import Iterable

import datasets

from scar_datasets.sample import Schema


def features(schema: Schema, image_type: str = "float32") -> datasets.Features:
    def numbers(names: Iterable[str]) -> dict[str, datasets.Value]:
        return {name: datasets.Value("float64") for name in names}

    voxels = {
        key: datasets.Array4D(shape, image_type if key == "image" else schema.voxel_types[key].name)
        for key, shape in schema.voxel_shapes.items()
    }
    return datasets.Features(
        id=datasets.Value("int64"),
        **{key: datasets.Value(kind) for key, kind in schema.identifiers.items()},
        **voxels,
        affine=datasets.Array2D((4, 4), "float64"),
        variables=numbers(schema.variables)
        | {name: datasets.ClassLabel(names=words) for name, words in schema.levels.items()},
        volumes=numbers(schema.volumes),
        baseline=numbers(schema.volumes),
        dag=datasets.Value("string"),
    )


def stored_features(schema: Schema, *, voxels: bool) -> datasets.Features:
    """The columns of the default config, or of the `tabular` one."""
    left_out = () if voxels else (*schema.voxel_shapes, "affine")
    return datasets.Features(
        {key: kind for key, kind in features(schema, "float16").items() if key not in left_out}
    )
