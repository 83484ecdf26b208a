import json
import os
from pathlib import Path

import pytest

from scar_datasets.errors import OutputError
from scar_datasets.outputs.claims import Outputs
from scar_datasets.outputs.files import append, write

JOB = Outputs("job", ["a.txt", "b.txt", "parts/*.txt"])
OUT = Path("out")


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*names, content=b"ours", folder=OUT, outputs=JOB, **options):
    with outputs.claim(folder, **options):
        for name in names:
            write(folder / name, content)


def tree():
    return sorted(p.as_posix() for p in Path().rglob("*") if ".scar-outputs" not in p.parts)


def test_a_rerun_replaces_its_own_files_and_deletes_the_stale_ones():
    run("a.txt", "b.txt", "parts/1.txt")
    Path("out/notes.txt").write_text("mine")
    run("a.txt", content=b"new")
    assert tree() == ["out", "out/a.txt", "out/notes.txt"]
    assert Path("out/a.txt").read_bytes() == b"new"


def test_an_edited_file_is_the_users():
    run("a.txt", "undeclared.txt")
    for name in ("a.txt", "undeclared.txt"):
        (OUT / name).write_text("mine")
    with pytest.raises(OutputError, match=r"a\.txt has been changed.*--force"):
        run("a.txt")
    run("a.txt", force=True)
    assert [(OUT / name).read_text() for name in ("a.txt", "undeclared.txt")] == ["ours", "mine"]


def test_another_commands_files_are_neither_replaced_nor_stale():
    run("a.txt")
    with pytest.raises(OutputError, match="not written by this command"):
        run("a.txt", outputs=Outputs("other", ["a.txt"]))
    run("c.txt", outputs=Outputs("other", ["c.txt"]))
    assert tree() == ["out", "out/a.txt", "out/c.txt"]


@pytest.mark.parametrize("link", [os.link, os.symlink, None])
def test_an_input_is_known_by_any_name(link):
    run("a.txt")
    if link:
        link("out/a.txt", "input.txt")
    with pytest.raises(OutputError, match="is an input"):
        run("a.txt", inputs=[Path("input.txt" if link else "out/../out/a.txt")])


def test_an_input_is_never_stale():
    run("a.txt", "b.txt")
    run("a.txt", inputs=[OUT / "b.txt"], force=True)
    assert (OUT / "b.txt").exists()


def test_a_folder_is_known_by_any_name_and_after_a_move():
    run("a.txt")
    Path("link").symlink_to("out")
    for folder in (Path("link"), Path("out/../out"), OUT.absolute()):
        run("a.txt", folder=folder)
    run("b.txt", folder=OUT.rename("moved"))
    assert tree() == ["link", "moved", "moved/b.txt"]


@pytest.mark.parametrize("target", ["mine.txt", "missing.txt"])
def test_a_link_is_the_users_and_force_spares_its_target(target):
    Path("mine.txt").write_text("mine")
    OUT.mkdir()
    (OUT / "a.txt").symlink_to(Path(target).absolute())
    with pytest.raises(OutputError):
        run("a.txt")
    run("a.txt", force=True)
    assert Path("mine.txt").read_text() == "mine"


@pytest.mark.parametrize("make", [Path.mkdir, os.mkfifo])
def test_force_replaces_no_folder_or_device(make):
    make(Path("a.txt"))
    with pytest.raises(OutputError, match="where a file must go"):
        run("a.txt", folder=Path(), force=True)


def test_a_file_that_appears_during_the_work_survives():
    with JOB.claim(OUT):
        (OUT / "a.txt").write_text("mine")
        with pytest.raises(OutputError):
            write(OUT / "a.txt", b"ours")
    assert tree() == ["out", "out/a.txt"]
    assert (OUT / "a.txt").read_text() == "mine"


def test_a_failure_or_a_refusal_leaves_nothing():
    with pytest.raises(TypeError):
        run("parts/1.txt", content=None, folder=Path("new/out"))
    Path("a.txt").write_text("mine")
    with pytest.raises(OutputError):
        run("a.txt", folder=Path())
    assert list(Path().iterdir()) == [Path("a.txt")]


def test_a_kill_between_the_record_and_the_file_blocks_nothing():
    run("a.txt")
    with Path("out/.scar-outputs/job.jsonl").open("a") as record:
        record.write('\n["a.txt", "0123"]\n["old/c.txt", ""]\n["b.t')
    for partial in ("out/.partial-0123abcd-a.txt", "out/old/.partial-0123abcd-c.txt"):
        write(Path(partial), b"half")
    run("a.txt")
    assert tree() == ["out", "out/a.txt"]


def test_a_record_cannot_name_a_file_outside_its_folder():
    run("a.txt")
    record = Path("out/.scar-outputs/job.jsonl")
    digest = json.loads(record.read_text())[1]
    Path("mine.txt").write_bytes(b"ours")
    names = "../mine.txt", str(Path("mine.txt").absolute())
    record.write_text("\n".join(json.dumps([name, digest]) for name in [*names, "a.txt"]))
    run("a.txt")
    assert Path("mine.txt").exists()


def test_what_is_appended_is_recorded():
    for line in (b"one\n", b"two\n"):
        with JOB.claim(OUT):
            append(OUT / "a.txt", line)
    assert (OUT / "a.txt").read_text() == "one\ntwo\n"


def test_single_files_in_one_folder_are_independent():
    for name in ("x[1].csv", "x1.csv", "x[1].csv"):
        with Outputs("table").claim(Path(name)):
            write(Path(name), b"rows")
    assert tree() == ["x1.csv", "x[1].csv"]
