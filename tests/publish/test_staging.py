import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import files_of

import scar_datasets as scar
from scar_datasets.errors import OutputError

REPO = "someone/chain"
SMALL = {"size": 1, "resolution": 8, "formats": "zarr,nifti", "workers": 1}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("staging") / "chain"
    scar.generate("chain", folder, **SMALL)
    return folder


@contextmanager
def stopped_at(target, error):
    """Expect a job to end with `error` as it is about to put `target` in place."""
    move = Path.replace

    def failing(self, to):
        if to == target:
            raise error
        return move(self, to)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "replace", failing)
        with pytest.raises(error):
            yield


def save(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize("step", [".unfinished/recipe.yaml", "nifti/test", "manifest.json"])
def test_another_job_takes_the_place_of_a_failed_one(whole, tmp_path, step):
    with stopped_at(tmp_path / step, OSError):
        scar.generate("chain", tmp_path, **SMALL | {"size": 2, "formats": "parquet,nifti"})
    scar.generate("chain", tmp_path, **SMALL)
    assert files_of(tmp_path) == files_of(whole)
    assert {path.name for path in tmp_path.iterdir()} == {path.name for path in whole.iterdir()}


def test_interrupted_work_is_dropped_only_by_force(whole, tmp_path):
    with stopped_at(tmp_path / "manifest.json", KeyboardInterrupt):
        scar.generate("chain", tmp_path, seed=1, **SMALL)
    with pytest.raises(scar.StoreError, match=r"seed differs.*--force"):
        scar.generate("chain", tmp_path, **SMALL)
    scar.generate("chain", tmp_path, force=True, **SMALL)
    assert files_of(tmp_path) == files_of(whole)


@pytest.mark.parametrize("name", ["README.md", "recipe.yaml", "nifti/test/participants.tsv"])
def test_a_file_saved_in_an_unfinished_folder_is_not_replaced(tmp_path, name):
    with stopped_at(tmp_path / ".unfinished/recipe.yaml", KeyboardInterrupt):
        scar.generate("chain", tmp_path, "test", **SMALL)
    save(tmp_path / name)
    with pytest.raises(OutputError, match=name):
        scar.generate("chain", tmp_path, "test", **SMALL)
    assert (tmp_path / name).read_text() == "mine"


def test_a_card_edited_after_an_interruption_stays(whole, tmp_path):
    with stopped_at(tmp_path / "manifest.json", KeyboardInterrupt):
        scar.generate("chain", tmp_path, **SMALL)
    save(tmp_path / "README.md")
    scar.generate("chain", tmp_path, **SMALL)
    assert files_of(tmp_path) == files_of(whole) | {"README.md": b"mine"}


@pytest.mark.parametrize("command", ["generate", "pull"])
def test_force_replaces_a_dataset_but_keeps_what_is_the_users(hub, whole, tmp_path, command, cli):
    old = Path(__file__).parents[1] / "fixtures/v1/dataset"
    folder = shutil.copytree(old, tmp_path / "old")
    mine = dict.fromkeys(["notes.txt", "nifti/train/derivatives/mine/a.txt"], b"mine")
    for name in [*mine, "README.md"]:
        save(folder / name)
    scar.push(whole, REPO)
    line = {
        "generate": "generate chain --size 1 --resolution 8 --formats zarr,nifti --workers 1",
        "pull": f"pull {REPO}",
    }[command]
    assert "--force" in cli(line, "-o", folder, ok=False)
    cli(line, "-o", folder, "--force")
    cli("verify", folder)
    found = files_of(folder)
    kept = [found.pop(name) for name in sorted(found) if ".replaced-" in name]
    assert kept == [b"mine", (old / "atlas.npz").read_bytes()]
    assert found.keys() == files_of(whole).keys() | mine.keys()


@pytest.mark.parametrize("name", ["recipe.yaml", "nifti/test/README", "tabular/train/a.parquet"])
def test_pull_replaces_a_users_file_only_by_force(hub, whole, tmp_path, name):
    scar.push(whole, REPO)
    folder = tmp_path / "pulled"
    scar.pull(REPO, folder, "test")
    save(folder / name)
    before = files_of(folder)
    with pytest.raises(OutputError, match=name):
        scar.pull(REPO, folder)
    assert files_of(folder) == before
    scar.pull(REPO, folder, force=True)
    assert files_of(folder) | {".gitattributes": b""} == hub.files(REPO)


def test_pull_repairs_a_shard_and_leaves_nothing_of_an_interrupted_part(hub, whole, tmp_path):
    scar.push(whole, REPO)
    folder = tmp_path / "pulled"
    with stopped_at(folder / "manifest.json", KeyboardInterrupt):
        scar.pull(REPO, folder, "train")
    manifest = scar.pull(REPO, folder, "test")
    before = files_of(folder)
    assert before.keys() == {"manifest.json", *manifest.files}
    save(folder / "zarr/test/image/c/0/0/0/0/0", "damaged")
    scar.pull(REPO, folder, "test")
    assert files_of(folder) == before
