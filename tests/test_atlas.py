import nibabel as nib
import numpy as np
import pytest
from nibabel.orientations import axcodes2ornt
from scipy import ndimage

import scar_datasets as scar
from scar_datasets.atlas import labels as labelling
from scar_datasets.atlas import register, scans
from scar_datasets.atlas.atlas import BUNDLED, load_atlas
from scar_datasets.atlas.build import build_atlas
from scar_datasets.atlas.images import read_template, read_volume

SCALES = [(1, 1, 1), (1.1, 1, 0.95), (0.92, 1.08, 1), (1, 0.93, 1.07), (1.05, 1.05, 1.05)]
CORES = [7, 9, 6, 8, 10]


def phantom(scale=(1, 1, 1), core=8, spacing=2):
    """A small brain: a textured shell (3) around white matter (2), with a ventricle (4)."""
    axes = [(np.arange(72 // spacing) - 35 / spacing) * spacing] * 3
    x, y, z = (a / s for a, s in zip(np.meshgrid(*axes, indexing="ij"), scale, strict=True))
    radius = np.sqrt((x / 24) ** 2 + (y / 28) ** 2 + (z / 22) ** 2)
    labels = np.select(
        [np.sqrt((x + 5) ** 2 + y**2 + z**2) < core, radius < 0.75, radius < 1], [4, 2, 3]
    )
    image = np.array([0, 0, 0.9, 0.6, 0.2])[labels] * (
        1 + 0.15 * np.sin(x / 3) * np.sin(y / 4) * np.sin(z / 3)
    )
    affine = nib.affines.from_matvec(spacing * np.eye(3), [-35] * 3)
    return nib.Nifti1Image(np.float32(image), affine), nib.Nifti1Image(np.uint8(labels), affine)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("atlas")
    (folder / "scans").mkdir()
    for image, name in zip(phantom(spacing=1), ("template", "labels"), strict=True):
        image.to_filename(folder / f"{name}.nii.gz")
    for n, (scale, core) in enumerate(zip(SCALES, CORES, strict=True)):
        for image, name in zip(phantom(scale, core), ("T1", "aseg"), strict=True):
            image.as_reoriented(axcodes2ornt("RAS" if n % 2 else "PIL")).to_filename(
                folder / f"scans/s{n}_{name}.nii.gz"
            )
    image, labels = phantom()
    noise = np.random.default_rng(0).random(image.shape, np.float32) * (image.get_fdata() > 0)
    nib.Nifti1Image(np.float32(noise), image.affine).to_filename(folder / "scans/broken_T1.nii.gz")
    labels.to_filename(folder / "scans/broken_aseg.nii.gz")
    return folder


@pytest.fixture(scope="module")
def built(inputs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(register, "STAGES", ((4, 15, 0.5), (2, 15, 0.5)))
        return build_atlas(
            inputs / "template.nii.gz", inputs / "scans", inputs / "own.npz", workers=1
        )


def test_the_bundled_atlas_is_small_and_credited():
    assert BUNDLED.stat().st_size < 15e6
    assert load_atlas().credits == (BUNDLED.parents[2] / "NOTICE").read_text()


def test_a_built_atlas_has_the_scans_volumes_and_names_the_bad_one(built):
    assert list(built.left_out) == ["broken"]
    assert built.sheet.stat().st_size > 10_000
    recipe = scar.Recipe(variables={"A": 1}, anatomy={"atlas": built.atlas.path})
    logs = np.log(scar.Cohort(recipe, size=150).table()["left_lateral_ventricle"])
    real = np.log(
        [
            4 / 3 * np.pi * core**3 * np.prod(scale) / 1000
            for scale, core in zip(SCALES, CORES, strict=True)
        ]
    )
    assert logs.mean() == pytest.approx(real.mean(), abs=0.15)
    assert logs.std() == pytest.approx(real.std(ddof=1), rel=0.25)


def test_own_labels_in_any_parcellation_resume_the_registrations(
    built, inputs, cli, monkeypatch, tmp_path
):
    labels = nib.load(inputs / "labels.nii.gz")
    nib.Nifti1Image(
        np.int16([0, 0, 1002, 1003, 7])[np.asarray(labels.dataobj)], labels.affine
    ).to_filename(tmp_path / "own.nii")
    (tmp_path / "names.csv").write_text(
        "My table\nID;Name\n\n1002;Inner Part\n1003;Shell\n7;Hollow\n"
    )
    (tmp_path / "mine.work").symlink_to(inputs / "own.work")
    monkeypatch.setattr(scans, "register", None)
    options = {
        "--template": inputs / "template.nii.gz",
        "--scans": inputs / "scans",
        "--labels": tmp_path / "own.nii",
        "--names": tmp_path / "names.csv",
    }
    output = cli(
        "atlas",
        "build",
        *[x for pair in options.items() for x in pair],
        "--workers",
        1,
        "-o",
        tmp_path / "mine.npz",
    )
    assert "broken registered badly" in output

    (tmp_path / "recipe.yaml").write_text(
        "anatomy: {atlas: mine.npz}\nvariables: {Hollow: 1.3 * baseline}"
    )
    scar.generate(tmp_path / "recipe.yaml", tmp_path / "data", "train", size=2)
    (tmp_path / "mine.npz").unlink()
    cohort = scar.Cohort(tmp_path / "data")
    assert cohort.schema.regions == {"hollow": 1, "inner_part": 2, "shell": 3}
    grown, plain = cohort[1], cohort.counterfactual(1, {"hollow": "baseline"})
    assert (grown["labels"] == 1).sum() / (plain["labels"] == 1).sum() == pytest.approx(
        1.3, rel=0.01
    )


def test_posteriors_give_the_labels_that_a_hard_map_gives(inputs):
    template, hard = (
        read_template(inputs / "template.nii.gz"),
        read_volume(inputs / "labels.nii.gz"),
    )
    soft = type(hard)(
        np.stack(
            [ndimage.gaussian_filter(np.float32(hard.voxels == n), 0.5) for n in (0, 2, 3, 4)], -1
        ),
        hard.affine,
    )
    maps = [
        labelling.choose_labels(
            labelling.evidence_from_map(v, inputs, {2: "a", 3: "b", 4: "c"}, template)[1], {}
        )
        for v in (hard, soft)
    ]
    assert np.array_equal(maps[0][::2, ::2, ::2], maps[1][::2, ::2, ::2])
    with pytest.raises(scar.AtlasError, match="4 channels"):
        labelling.evidence_from_map(soft, inputs, None, template)


@pytest.mark.parametrize(
    "text",
    [
        "id,name\n17,Left Hippocampus\n",
        "\ufeffname\tindex\r\nLeft-Hippocampus\t17\r\n",
        "# LUT\n0  Unknown 0 0 0 0\n17  Left-Hippocampus  220 216 20  0\n",
    ],
)
def test_name_tables(text, tmp_path):
    (tmp_path / "names").write_text(text)
    assert labelling.read_names(tmp_path / "names") == {17: "left_hippocampus"}


def test_bad_inputs_are_named(inputs, tmp_path, cli):
    (tmp_path / "a_T1.nii.gz").write_text("not an image")
    with pytest.raises(scar.AtlasError, match=r"a_T1.nii.gz"):
        read_volume(tmp_path / "a_T1.nii.gz")
    assert "at least 3" in cli(
        "atlas",
        "build",
        "--template",
        inputs / "template.nii.gz",
        "--scans",
        tmp_path,
        "-o",
        tmp_path / "x.npz",
        ok=False,
    )
    with np.load(BUNDLED) as arrays:
        np.savez(tmp_path / "short.npz", **{**arrays, "patterns": arrays["patterns"][:9]})
    np.savez(tmp_path / "pickled.npz", header=np.array([{}], object))
    (tmp_path / "cut.npz").write_bytes(BUNDLED.read_bytes()[:99999])
    for name in ("short", "pickled", "cut"):
        with pytest.raises(scar.AtlasError, match="not a usable atlas"):
            load_atlas(tmp_path / f"{name}.npz")
