import pandas as pd

from scar_models.reports import write_report


def test_user_text_stays_text_in_spreadsheets_and_markdown(tmp_path):
    table = pd.DataFrame({"@name": ["=1+1", "-cmd", "-1", "[a](b) | <i>"], "x": [-1.5, 2, 3, None]})
    text = write_report(tmp_path, {"scores": table}, {})
    written = pd.read_csv(tmp_path / "scores.csv")
    assert written["'@name"].tolist()[:3] == ["'=1+1", "'-cmd", "-1"]
    assert written["x"][0] == -1.5
    assert text.splitlines()[-1] == "| &#91;a&#93;(b) &#124; &#60;i&#62; | - |"
