"""Every command that writes follows one rule for users' files."""

import json
import pkgutil
import shutil
from pathlib import Path

import click
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from atlas_build.test_atlas import CORES, SCALES, phantom
from helpers import files_of, write_case
from PIL import Image

import scar_datasets as scar
from scar_datasets.anatomy.atlas import load_atlas
from scar_datasets.atlas_build import register
from scar_datasets.cli import main
from scar_datasets.outputs.record import RECORDS
from scar_datasets.plots.preview import draw_preview
from scar_models.reports import write_report

COHORT = "scar_datasets.cohort:Cohort.__init__"
PREDICT = "scar_models.causalx.results:predict"
READ = "scar_models.augment.sources:Source.read"
ROWS = "{inputs}/rows.csv --patient who"
TRAIN = f"{ROWS} --variables kind,side --side 16 --batch-size 4 --conditioning deterministic"
# Each command's arguments, one file that it writes, and a function with which its work starts.
COMMANDS = {
    "preview": ("chain --resolution 8 --do A=90 -o out/p.png", "p.png", COHORT),
    "table": ("chain --size 2 --workers 1 -o out/t.csv", "t.csv", COHORT),
    "fit": (
        "{inputs}/people.csv --graph {inputs}/graph.txt --size 10 --workers 1 -o out/r.yaml",
        "r-check.png",
        COHORT,
    ),
    "atlas build": (
        "--template {inputs}/template.nii --labels {inputs}/labels.nii --scans {inputs}/scans"
        " --workers 1 -o out/a.npz",
        "a-check.png",
        "scar_datasets.atlas_build.build:register_scans",
    ),
    "edit": (
        "{inputs}/head.nii --labels {inputs}/aseg.nii --do scan.gamma=1.2 -o out/e.nii",
        "e_volumes.csv",
        "scar_datasets.editing.edit:edit",
    ),
    "audit": ("chain --size 2 --resolution 8 --workers 1 -o out", "counted.csv", COHORT),
    "discover": ("{stored} --methods empty --workers 1 -o out", "matrices.png", COHORT),
    "score images": (
        "chain --size 1 --resolution 8 --do A=90 --model {inputs}/unchanged.py:edit -o out",
        "subjects.csv",
        COHORT,
    ),
    "score effects": (
        "mediator --size 2 --do A=85 --estimates {inputs}/effects.csv --workers 1 -o out",
        "report.md",
        COHORT,
    ),
    "score saliency": (
        "chain --size 1 --resolution 8 --cause A=60,90 --model {inputs}/unchanged.py:edit -o out",
        "subjects.csv",
        COHORT,
    ),
    "causalx train": (
        "{inputs}/cases --steps 1 --patch 32 --workers 0 -o out",
        "state.safetensors",
        "scar_models.training:start",
    ),
    "causalx segment": ("{inputs}/cases/0 -o out", "labels.nii.gz", PREDICT),
    "causalx explain": (
        "{inputs}/cases/0 --do t1=0 -o out",
        "t1_to_0/labels.nii.gz",
        "scar_models.causalx.results:explain",
    ),
    "causalx evaluate": (
        "{inputs}/cases/0 --stress 0 -o out",
        "overlap.csv",
        "scar_models.causalx.evaluation:predict",
    ),
    "augment train": (f"{TRAIN} --steps 2 -o out", "log.jsonl", READ),
    "augment generate": (
        f"{ROWS} --model {{inputs}}/model --balance kind,side --size 8 -o out",
        "real/000001.png",
        READ,
    ),
    "augment evaluate": (f"{ROWS} --model {{inputs}}/model --steps 1 -o out", "report.json", READ),
    "augment study": ("{inputs}/study.yaml -o out", "study.json", READ),
}
STORE_COMMANDS = {"generate", "pull"}
"""Their manifest is their record, and `tests/publish` has their tests."""


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0)
    (folder / "scans").mkdir()
    for image, name in zip(phantom(spacing=1), ("template", "labels"), strict=True):
        image.to_filename(folder / f"{name}.nii")
    for n in range(3):
        phantom(SCALES[n], CORES[n])[0].to_filename(folder / f"scans/s{n}_T1.nii")
    head = scar.Cohort("chain", size=1)[0]
    for name, key in (("head", "image"), ("aseg", "labels")):
        nib.Nifti1Image(head[key][0], head["affine"]).to_filename(folder / f"{name}.nii")
    sample = scar.Cohort("tumor", size=1, resolution=4)[0]
    small = {**sample, "affine": sample["affine"] @ np.diag([0.25, 0.25, 0.25, 1])}
    for n in range(3):
        for file in write_case(small, folder / f"cases/{n}").iterdir():
            file.rename(file.with_name(file.name.replace("case", f"case{n}")))
    rows = [{"image": f"{n}.png", "who": n, "kind": n % 2, "side": n // 2 % 2} for n in range(160)]
    for row in rows:
        Image.fromarray(rng.integers(255, size=(16, 16), dtype=np.uint8)).save(
            folder / row["image"]
        )
    pd.DataFrame(rows).to_csv(folder / "rows.csv", index=False)
    pd.DataFrame(rows).assign(brainstem=21).to_csv(folder / "people.csv", index=False)
    (folder / "graph.txt").write_text("side -> kind\n")
    (folder / "effects.csv").write_text("Y\n-4.5\n")
    (folder / "unchanged.py").write_text("def edit(sample, do=None):\n    return sample['image']\n")
    (folder / "study.yaml").write_text(
        "source: rows.csv\npatient: who\nvariables: [kind, side]\nside: 16\ngraph: graph.txt\n"
        "target: kind\nattribute: side\nbiases: 0.6\n"
        "labels: 1\nconditionings: causal\nmodes: counterfactual\npool_size: 40\ntrain_size: 12\n"
        "test_size: 16\nseeds: 0\ngenerator_steps: 1\nclassifier_steps: 1"
    )
    train = f"augment train {TRAIN} --steps 2 -o {folder}/model".format(inputs=folder)
    main(train.split(), standalone_mode=False)
    return folder


@pytest.fixture
def run(cli, inputs, stored, tmp_path, monkeypatch):
    """Run a command of the table in a scratch folder. Later options override the table's."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(register, "STAGES", ((2, 3, 0.5),))

    def run(command, more="", ok=True):
        return cli(command, COMMANDS[command][0].format(inputs=inputs, stored=stored), more, ok=ok)

    return run


def outputs():
    return {name: data for name, data in files_of(Path("out")).items() if RECORDS not in name}


def writing_commands(group=main, prefix=""):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        if isinstance(command, click.Group):
            yield from writing_commands(command, f"{prefix}{name} ")
        elif any("-o" in parameter.opts for parameter in command.params):
            yield prefix + name, command


def test_no_command_with_an_output_lacks_the_rule():
    found = dict(writing_commands())
    assert set(found) == set(COMMANDS) | STORE_COMMANDS, "Add the new command to COMMANDS."
    for command in found.values():
        assert "force" in [parameter.name for parameter in command.params]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_replaces_only_its_own_untouched_files(run, command):
    _, name, work = COMMANDS[command]

    def assert_refused_before_the_work(name):
        before, (owner, _, function) = (
            sorted(Path().rglob("*")),
            work.replace(":", ".").rpartition("."),
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(pkgutil.resolve_name(owner), function, None)
            message = run(command, ok=False)
        assert name in message
        assert "--force" in message
        assert Path("out", name).read_text() == "mine"
        assert sorted(Path().rglob("*")) == before

    Path("out", name).parent.mkdir(parents=True)
    for mine in (name, "notes.csv"):
        Path("out", mine).write_text("mine")
    assert_refused_before_the_work(name)
    run(command, "--force")
    first = outputs()
    assert first[name] != b"mine"

    for edited, content in first.items():
        if edited != "notes.csv" and ".work/" not in edited:
            Path("out", edited).write_text("mine")
            assert_refused_before_the_work(edited)
            Path("out", edited).write_bytes(content)

    Path("out", name).with_name(f".partial-0123abcd-{Path(name).name}").touch()
    run(command)
    assert outputs().keys() == first.keys()
    assert outputs()["notes.csv"] == b"mine"
    assert not Path("out/.steps").exists()


def test_an_input_is_not_replaced_though_the_command_wrote_it(run, cli):
    run("augment generate")
    shutil.copy("out/balanced.csv", "out/copy.csv")
    before = outputs()
    for source in ("out/../out/balanced.csv", "out/copy.csv"):
        command = f"augment generate {source} --balance kind,side -o out"
        assert "is an input" in cli(command, ok=False)
    assert outputs() == before


def test_fine_tuning_does_not_replace_the_model_that_it_starts_from(run, inputs):
    shutil.copytree(inputs / "model", "out")
    assert "is an input" in run("causalx train", "--init out", ok=False)


def test_a_rerun_with_fewer_images_leaves_none_of_the_others(run):
    run("augment generate", "--size 12")
    run("augment generate")
    listed = pd.read_csv("out/balanced.csv")["image"]
    assert sorted(name for name in outputs() if "/" in name) == sorted(listed)


def test_results_beside_their_cases_can_be_made_again_and_explained(run, cli, inputs):
    shutil.copytree(inputs / "cases/0", "out")
    before = set(outputs())
    for command in ("segment", "explain --do t1=0", "segment --enhancing-label 4"):
        cli("causalx", command, "out -o out")
    assert set(outputs()) > before | {"uncertainty.nii.gz", "explanation.png"}


def test_a_rerun_with_fewer_cases_leaves_none_of_the_others(run, cli, inputs):
    cli("causalx segment", inputs / "cases", "-o out")
    run("causalx segment")
    assert not [path for path in Path("out").glob("*/") if path.name != RECORDS]


def test_a_run_without_a_record_resumes_but_another_tools_log_is_kept(run, inputs):
    shutil.copytree(inputs / "model", "out", ignore=shutil.ignore_patterns(RECORDS))
    before = outputs()
    Path("out/.lock0").touch()
    with Path("out/log.jsonl").open("a") as log:
        log.write('{"step": 3, "rec')
    run("augment train")
    assert outputs() == before
    shutil.rmtree("out")
    Path("out").mkdir()
    for text in (json.dumps({"step": 1, "loss": 2}), '{"step": 1}\n'):
        Path("out/log.jsonl").write_text(text)
        assert "not written by" in run("augment train", ok=False)


def test_a_study_without_a_record_keeps_its_runs(run, monkeypatch):
    run("augment study")
    before = outputs()
    shutil.rmtree(Path("out", RECORDS))
    assert "was not written by" in run("augment study", ok=False)
    monkeypatch.setattr("scar_models.augment.study.fit_predictor", None)
    run("augment study", "--force")
    assert outputs() == before


def test_an_atlas_is_never_replaced_by_a_different_one(run):
    run("atlas build", "--modes 1")
    before = outputs()
    for options in ("--modes 2", "--modes 2 --force"):
        assert "another atlas" in run("atlas build", options, ok=False)
    with pytest.raises(scar.AtlasError, match="another atlas"):
        load_atlas().save(Path("out/a.npz"), force=True)
    assert outputs() == before


def test_python_is_as_safe_as_the_commands(tmp_path, chain):
    for name in ("p.png", "report.md"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(scar.OutputError, match=r"p\.png"):
        draw_preview(chain, tmp_path / "p.png")
    with pytest.raises(scar.OutputError, match=r"report\.md"):
        write_report(tmp_path, {"scores": pd.DataFrame({"a": [1]})}, {})
    assert set(files_of(tmp_path).values()) == {b"mine"}
