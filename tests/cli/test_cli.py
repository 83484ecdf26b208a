import pandas as pd
import pytest
from helpers import python
from PIL import Image

import scar_datasets as scar
from scar_datasets.cli import edit, main
from scar_datasets.effects.registry import BUILT_IN
from scar_datasets.errors import require_extra
from scar_datasets.simulate.recipe import built_in_recipes


def test_list(cli):
    assert [line.split()[0] for line in cli("list").splitlines()] == built_in_recipes()


def test_table(cli, tmp_path):
    cli("table fork --size 3 --split test --do A=60 -o", tmp_path / "new/table.csv")
    expected = scar.Cohort("fork", "test", size=3, do={"A": 60}).table()
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "new/table.csv"), expected)


def test_a_table_from_two_workers_is_in_order(cli, tmp_path):
    cli("table chain --size 410 --workers 2 -o", tmp_path / "table.csv")
    table = pd.read_csv(tmp_path / "table.csv")
    assert table.id.tolist() == list(range(410))
    assert table.csf[409] == scar.Cohort("chain").lazy(409)["volumes"]["csf"]


def test_preview(cli, tmp_path):
    cli(
        "preview collider --resolution 4 --do 'Left Hippocampus=0.8 * baseline' -o",
        tmp_path / "p.png",
    )
    assert len(Image.open(tmp_path / "p.png").getcolors(10**6)) > 300


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("table scar/chian -o t.csv", "Did you mean 'scar/chain'"),
        ("table nothing.yaml -o t.csv", "nothing.yaml"),
        ("table chain --split trian -o t.csv", "Did you mean 'train'"),
        ("table chain --size 0 -o t.csv", "size"),
        ("table chain --do A -o t.csv", "NAME=VALUE"),
        ("preview chain -o p.txt", ".png"),
        ("generate chain --formats hdf5 -o out", "no format"),
        ("generate chain --resolution 0 -o out", "resolution"),
        ("verify .", "not a generated dataset"),
    ],
)
def test_a_mistake_gets_a_short_message_and_writes_nothing(
    cli, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    assert message in cli(arguments, ok=False)
    assert not list(tmp_path.iterdir())


def test_help_imports_nothing_heavy():
    commands = main.list_commands(None)
    code = f"""
import sys
from scar_datasets.cli import main
for command in [[], *([name] for name in {commands})]:
    main([*command, "--help"], standalone_mode=False)
print("numpy" in sys.modules)"""
    assert python(code).splitlines()[-1] == "False"


def test_edit_writes_the_map_of_every_effect():
    assert {key for effect in BUILT_IN for key in effect.outputs} <= set(edit.MAPS)


def test_a_missing_extra_gives_the_pip_command():
    with pytest.raises(scar.ScarError, match=r'pip install "\.\[models\]"'):
        require_extra("models", "no_such_module")
