from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from nibabel.orientations import axcodes2ornt
from scipy import ndimage

import scar_datasets as scar
from scar_datasets.anatomy.atlas import BUNDLED, load_atlas
from scar_datasets.atlas_build import labels as labelling, register, scans
from scar_datasets.atlas_build.build import build_atlas
from scar_datasets.atlas_build.template import read_template
from scar_datasets.inputs.images import Volume, read_volume
from scar_datasets.store.terms import terms_of

SCALES = [(1, 1, 1), (1.1, 1, 0.95), (0.92, 1.08, 1), (1, 0.93, 1.07), (1.05, 1.05, 1.05)]
CORES = [7, 9, 6, 8, 10]


def phantom(scale=(1, 1, 1), core=8, spacing=2):
    """A small brain: a textured shell (3) around white matter (2), with a ventricle (4)."""
    axes = [(np.arange(72 // spacing) - 35 / spacing) * spacing] * 3
    x, y, z = (a / s for a, s in zip(np.meshgrid(*axes, indexing="ij"), scale, strict=True))
    radius = np.sqrt((x / 24) ** 2 + (y / 28) ** 2 + (z / 22) ** 2)
    hollow = np.sqrt((x + 5) ** 2 + y**2 + z**2) < core
    labels = np.select([hollow, radius < 0.75, radius < 1], [4, 2, 3])
    texture = 1 + 0.15 * np.sin(x / 3) * np.sin(y / 4) * np.sin(z / 3)
    image = np.array([0, 0, 0.9, 0.6, 0.2])[labels] * texture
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
            turned = image.as_reoriented(axcodes2ornt("RAS" if n % 2 else "PIL"))
            turned.to_filename(folder / f"scans/s{n}_{name}.nii.gz")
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
    assert (BUNDLED.parents[2] / "NOTICE").read_text().startswith(terms_of(load_atlas()))


def test_a_built_atlas_has_the_scans_volumes_and_names_the_bad_one(built):
    assert list(built.left_out) == ["broken"]
    assert built.sheet.stat().st_size > 10_000
    recipe = scar.Recipe(variables={"A": 1}, anatomy={"atlas": built.atlas.path})
    logs = np.log(scar.Cohort(recipe, size=150).table()["left_lateral_ventricle"])
    real = np.log(4 / 3 * np.pi * np.power(CORES, 3) * np.prod(SCALES, axis=1) / 1000)
    assert logs.mean() == pytest.approx(real.mean(), abs=0.15)
    assert logs.std() == pytest.approx(real.std(ddof=1), rel=0.25)


def test_own_labels_in_any_parcellation_resume_the_registrations(
    built, inputs, cli, monkeypatch, tmp_path
):
    labels = nib.load(inputs / "labels.nii.gz")
    renumbered = np.int16([0, 0, 1002, 1003, 7])[np.asarray(labels.dataobj)]
    nib.Nifti1Image(renumbered, labels.affine).to_filename(tmp_path / "own.nii")
    monkeypatch.chdir(tmp_path)
    Path("names.csv").write_text("My table\nID;Name\n\n1002;Inner Part\n1003;Shell\n7;Hollow\n")
    (tmp_path / "mine.work").symlink_to(inputs / "own.work")
    monkeypatch.setattr(scans, "register", None)
    shared = f"--template {inputs}/template.nii.gz --scans {inputs}/scans --workers 1"
    output = cli("atlas build --labels own.nii --names names.csv -o mine.npz", shared)
    assert "broken registered badly" in output

    Path("recipe.yaml").write_text(
        "anatomy: {atlas: mine.npz}\nvariables: {Hollow: 1.3 * baseline}"
    )
    scar.generate("recipe.yaml", "data", "train", size=2)
    Path("mine.npz").unlink()
    cohort = scar.Cohort("./data")
    assert cohort.schema.regions == {"hollow": 7, "inner_part": 1002, "shell": 1003}
    grown, plain = cohort[1], cohort.counterfactual(1, {"hollow": "baseline"})
    factor = (grown["labels"] == 7).sum() / (plain["labels"] == 7).sum()
    assert factor == pytest.approx(1.3, rel=0.01)


def test_posteriors_give_the_labels_that_a_hard_map_gives(inputs):
    template = read_template(inputs / "template.nii.gz")
    hard = read_volume(inputs / "labels.nii.gz")
    one_hot = np.float32(hard.voxels[..., None] == [0, 2, 3, 4])
    soft = replace(hard, voxels=ndimage.gaussian_filter(one_hot, 0.5, axes=(0, 1, 2)))

    def labels(volume):
        _, evidence = labelling.evidence_from_map(
            volume, inputs, {2: "a", 3: "b", 4: "c"}, template
        )
        return labelling.choose_labels(evidence, {})[::2, ::2, ::2]

    assert np.array_equal(labels(hard), labels(soft))
    with pytest.raises(scar.AtlasError, match="4 channels"):
        labelling.evidence_from_map(soft, inputs, None, template)


@pytest.mark.parametrize(
    "text",
    [
        "id,name\n17,Left Hippocampus\n",
        "id name\n17 Left Hippocampus\n",
        "Index,Code,Name\n17,MUSE_17,Left Hippocampus\n",
        "0 Unknown 0 0 0 0\n0 Unknown 0 0 0 0\n17\tLeft-Hippocampus  220 216 20 0\n",
        "\ufeffname\tindex\r\nLeft-Hippocampus\t17\r\n",
        "# LUT\n0  Unknown 0 0 0 0\n17  Left-Hippocampus  220 216 20  0\n",
    ],
)
def test_name_tables(text, tmp_path):
    (tmp_path / "names").write_text(text)
    assert labelling.read_names(tmp_path / "names") == {17: "left_hippocampus"}


@given(st.lists(st.integers(-12, 12), min_size=3, max_size=3))
def test_a_shift_by_whole_voxels_is_an_interpolation_too(shift):
    volume = Volume(np.random.default_rng(0).random((6, 7, 8)), np.diag([2.0, 2, 3, 1]))
    affine = volume.affine @ nib.affines.from_matvec(np.eye(3), shift)
    expected = ndimage.affine_transform(volume.voxels, np.eye(3), shift, (9, 5, 8), order=0)
    assert np.array_equal(volume.resampled((9, 5, 8), affine), expected)


def test_bad_inputs_are_named(inputs, tmp_path, cli):
    (tmp_path / "a_T1.nii.gz").write_text("not an image")
    with pytest.raises(scar.ScarError, match=r"a_T1.nii.gz"):
        read_volume(tmp_path / "a_T1.nii.gz")
    command = f"atlas build --template {inputs}/template.nii.gz --scans {tmp_path} -o {tmp_path}/x"
    assert "a_T1.nii.gz" in cli(command, ok=False)
    phantom()[0].to_filename(tmp_path / "a_T1.nii.gz")
    assert "at least 3" in cli(command, ok=False)
    with np.load(BUNDLED) as arrays:
        np.savez(tmp_path / "short.npz", **{**arrays, "patterns": arrays["patterns"][:9]})
    np.savez(tmp_path / "pickled.npz", header=np.array([{}], object))
    (tmp_path / "cut.npz").write_bytes(BUNDLED.read_bytes()[:99999])
    for name in ("short", "pickled", "cut"):
        with pytest.raises(scar.AtlasError, match="not a usable atlas"):
            load_atlas(tmp_path / f"{name}.npz")


def test_the_same_scans_under_other_names_build_the_same_atlas(
    built, inputs, tmp_path, monkeypatch
):
    for n, image in enumerate(sorted((inputs / "scans").glob("*_T1.nii.gz"), reverse=True)):
        (mri := tmp_path / f"subjects/other{n}/mri").mkdir(parents=True)
        for name, path in (("brain", image), ("aseg", str(image).replace("_T1", "_aseg"))):
            source = nib.load(path)
            nib.MGHImage(source.get_fdata(dtype=np.float32), source.affine).to_filename(
                mri / f"{name}.mgz"
            )
    (tmp_path / "again.work").symlink_to(inputs / "own.work")
    monkeypatch.setattr(scans, "register", None)
    eigh = np.linalg.eigh  # Another machine's LAPACK may give the opposite signs.
    monkeypatch.setattr(np.linalg, "eigh", lambda gram: (eigh(gram)[0], -eigh(gram)[1]))
    build_atlas(
        inputs / "template.nii.gz", tmp_path / "subjects", tmp_path / "again.npz", workers=1
    )
    assert (tmp_path / "again.npz").read_bytes() == (inputs / "own.npz").read_bytes()


def test_a_registration_does_not_depend_on_the_threads(inputs, monkeypatch):
    monkeypatch.setattr(register, "STAGES", ((2, 3, 0.5),))
    template = read_template(inputs / "template.nii.gz")
    scan, fits = read_volume(inputs / "scans/s1_T1.nii.gz"), []
    for threads in (2, 1):
        torch.set_num_threads(threads)
        fits.append(register.register(template, scan))
    assert np.array_equal(fits[0].velocity, fits[1].velocity)


def test_freesurfers_finer_labels_become_synthsegs():
    def merged(*ids):
        return labelling.as_synthseg(Volume(np.int32([[ids]]), np.eye(4))).voxels.ravel().tolist()

    assert merged(1024, 2, 77, 251, 41, 2001, 31, 85, 17) == [3, 2, 2, 41, 41, 42, 4, 0, 17]
    assert merged(31, 207) == [31, 207]  # MUSE's ids
