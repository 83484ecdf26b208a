import shutil
from pathlib import Path

import pytest
from helpers import files_of
from huggingface_hub import DatasetCard

import scar_datasets as scar

REPO = "someone/chain"
SMALL = {"size": 1, "resolution": 8, "formats": "parquet", "workers": 1}
HERE, THERE = "Written in the földer.", "Written on the Hub."


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cards") / "chain"
    scar.generate("chain", folder, **SMALL)
    return folder


@pytest.fixture(params=["generated", "version 1", "pulled"])
def folder(request, hub, generated, tmp_path):
    """A folder whose dataset is on the Hub."""
    version_1 = Path(__file__).parents[1] / "fixtures/v1/dataset"
    own = shutil.copytree(version_1 if request.param == "version 1" else generated, tmp_path / "a")
    scar.push(own, REPO)
    if request.param != "pulled":
        return own
    scar.pull(REPO, tmp_path / "b")
    return tmp_path / "b"


def local_card(folder):
    return (folder / "README.md").read_text("utf-8")


def hub_card(hub):
    return hub.files(REPO)["README.md"].decode()


def edit(folder, text=HERE):
    (folder / "README.md").write_text(f"{local_card(folder)}\n{text}\n", "utf-8")


def edit_on_hub(hub, text=THERE):
    hub.commit(REPO, hub.files(REPO) | {"README.md": f"{hub_card(hub)}\n{text}\n".encode()})


def test_a_local_edit_survives_and_is_pushed_again_and_again(hub, folder, cli):
    edit(folder)
    edited = local_card(folder)
    cli("verify", folder)
    scar.pull(REPO, folder)
    assert local_card(folder) == edited
    scar.push(folder, REPO)
    assert HERE in hub_card(hub)
    (folder / "README.md").write_text(edited.replace(HERE, "Reworded."), "utf-8")
    scar.pull(REPO, folder)
    scar.push(folder, REPO)
    assert "Reworded." in hub_card(hub)
    assert HERE not in hub_card(hub)
    assert [path.name for path in folder.glob("README*")] == ["README.md"]


def test_an_edit_on_the_hub_survives_and_is_pulled(hub, folder):
    edit_on_hub(hub)
    for replace in (False, True):
        scar.push(folder, REPO, replace=replace)
        assert THERE in hub_card(hub)
    scar.pull(REPO, folder)
    assert THERE in local_card(folder)
    edit(folder)
    scar.push(folder, REPO)
    edit_on_hub(hub, "A reply.")
    scar.push(folder, REPO)
    scar.pull(REPO, folder)
    assert local_card(folder) == hub_card(hub)
    assert all(text in hub_card(hub) for text in (HERE, THERE, "A reply."))
    assert [path.name for path in folder.glob("README*")] == ["README.md"]


@pytest.mark.parametrize("pull_first", [False, True])
def test_edits_on_both_sides_are_both_kept_until_they_are_merged(hub, folder, pull_first, caplog):
    edit(folder)
    edit_on_hub(hub)
    if pull_first:
        scar.pull(REPO, folder)
        assert "README.hub.md" in caplog.text
    for _ in range(2):
        with pytest.raises(scar.StoreError, match="edited both"):
            scar.push(folder, REPO, replace=True)
        scar.pull(REPO, folder)
    assert HERE in local_card(folder)
    assert THERE in (folder / "README.hub.md").read_text("utf-8")
    assert THERE in hub_card(hub)
    edit(folder, THERE)
    (folder / "README.hub.md").unlink()
    scar.push(folder, REPO)
    assert HERE in hub_card(hub)


def test_what_another_folder_pushed_is_an_edit_on_the_hub(hub, folder, tmp_path):
    other = shutil.copytree(folder, tmp_path / "other")
    edit(other, THERE)
    scar.push(other, REPO)
    scar.push(folder, REPO)
    assert THERE in hub_card(hub)
    edit(folder)
    with pytest.raises(scar.StoreError, match="edited both"):
        scar.push(folder, REPO)


def test_an_edit_on_the_hub_during_the_upload_survives(hub, folder):
    def edit_once(method, path):
        if "preupload" in path and THERE not in hub_card(hub):
            edit_on_hub(hub)

    hub.fault = edit_once
    scar.push(folder, REPO)
    assert THERE in hub_card(hub)


def test_pulling_an_older_card_keeps_a_copy_of_the_edited_one(hub, folder):
    first = list(hub.repos[REPO]["commits"])[-1]
    edit(folder)
    scar.push(folder, REPO)
    scar.pull(REPO, folder, revision=first)
    assert HERE in next(folder.glob("README.replaced-*.md")).read_text("utf-8")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_part_that_grows_keeps_its_edits_and_lists_the_rest(hub, generated, tmp_path, newline):
    scar.push(generated, REPO)
    folder = tmp_path / "part"
    scar.pull(REPO, folder, "test", formats=["tabular"])
    mine = "# A comment.\nlanguage: [en]\nconfigs:\n- config_name: mine\n  data_files: x.csv\n"
    text = local_card(folder).replace("configs:\n", mine) + HERE
    (folder / "README.md").write_text(text, "utf-8", newline=newline)
    scar.pull(REPO, folder)
    assert local_card(folder).endswith(text.split("\n---\n", 1)[1])
    assert "# A comment.\nlanguage: [en]" in local_card(folder)
    *ours, last = DatasetCard(local_card(folder)).data.configs
    assert ours == DatasetCard(hub_card(hub)).data.configs
    assert last["config_name"] == "mine"
    scar.push(folder, REPO)
    assert HERE in hub_card(hub)


def test_an_unedited_part_grows_into_the_hubs_card(hub, generated, tmp_path):
    scar.push(generated, REPO)
    scar.pull(REPO, tmp_path / "part", "test", formats=["tabular"])
    scar.pull(REPO, tmp_path / "part")
    assert files_of(tmp_path / "part") | {".gitattributes": b""} == hub.files(REPO)


@pytest.mark.parametrize("on_hub", [False, True])
def test_replacing_a_dataset_keeps_a_copy_of_its_edited_card(hub, folder, tmp_path, on_hub):
    edit_on_hub(hub, HERE) if on_hub else edit(folder)
    scar.push(folder, REPO)
    other = tmp_path / "other"
    scar.generate("chain", other, "test", seed=1, **SMALL)
    pushed = {".gitattributes", *files_of(other)}
    scar.push(other, REPO, replace=True)
    assert hub.files(REPO).keys() == pushed
    assert HERE in next(other.glob("README.replaced-*.md")).read_text("utf-8")


def test_generate_keeps_an_edited_card_and_restores_a_deleted_one(generated, tmp_path):
    folder = shutil.copytree(generated, tmp_path / "copy")
    edit(folder)
    scar.generate("chain", folder, **SMALL)
    (folder / "data/test/00000.parquet").unlink()
    scar.generate("chain", folder, force=True, **SMALL)
    assert HERE in local_card(folder)
    (folder / "README.md").unlink()
    scar.generate("chain", folder, **SMALL)
    assert files_of(folder) == files_of(generated)
