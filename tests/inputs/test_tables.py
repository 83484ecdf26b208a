import pytest

import scar_datasets as scar
from scar_datasets.inputs.tables import read_table


def read(text, tmp_path):
    (tmp_path / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    table = read_table(tmp_path / "table.csv")
    return table.header, table.texts(0), table.numbers(1).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "name,x,y\na,1234.5,0\nb,-0.25,0\n",
        "\ufeffname;x;y\r\na;1234,5;0\r\nb;-0,25;0",
        "name\tx\ty\t\n\n a \t1 234.5\t0\t\n\t\t\t\nb\t−2.5e-1\t0\t\n",
        'Results, 2026\n\nname,x,y\n"a","1,234.5",0\nb,-.25,0\n',
        "Results;;\n;;\nname;x;y\na;1.234,5;0\nb;-0,25;0\n",
        ",name,x,y\n,a,1234.5,0\n,b,-0.25,0\n",
    ],
)
def test_tables_as_people_save_them(text, tmp_path):
    assert read(text, tmp_path) == (["name", "x", "y"], ["a", "b"], [1234.5, -0.25])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("n,x\na,1.234\nb,2", [1.234, 2]),
        ("n;x\na;1,234\nb;2,5", [1.234, 2.5]),
        ("n;x\na;1.234\nb;2,5", [1234, 2.5]),
        ('n,x\na,"1,234"\nb,2.5', [1234, 2.5]),
    ],
)
def test_other_cells_settle_what_a_mark_means(text, expected, tmp_path):
    assert read(text, tmp_path)[2] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n;x\na;1,234\nb;2", "Line 2.*decimal mark or a thousands"),
        ("n,x\na,1\n\nb,one", "Line 4.*'one'"),
        ("n,x\na,1\nb,", "Line 3"),
        ("n,x\na,1\nb,2\nc,3,4", "Line 4.*more cells"),
        ("x,X\n1,2", "two columns"),
        ("n,x\n", "at least one row"),
        ("n,x\né,1".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_doubtful_table_is_refused(text, message, tmp_path):
    with pytest.raises(scar.ScarError, match=message):
        read(text, tmp_path)
