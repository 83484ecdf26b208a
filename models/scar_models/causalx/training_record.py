"""Remember which real cases a model was trained on, without their names, paths or images.

A checkpoint keeps a few salted hashes, called marks, for each case: of its image files, of its
tumor's outline and, where the name shows that a person has visits, of that person. Whoever holds a
case can test whether it was trained on, which is the purpose; nothing can be read from the marks.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import TypedDict

from scar_datasets.inputs import names_a_visit
from scar_datasets.outputs import sha256
from scar_loaders.brats import BratsCases
from scar_loaders.brats_files import CaseFiles

NAME_ROUNDS = 20_000
"""Names can be guessed, unlike images, so their hash is slow."""


class TrainingRecord(TypedDict):
    """The cases of one training run, as plain JSON."""

    salt: str
    marks: list[str]


def record_of(cases: BratsCases) -> TrainingRecord:
    """The same cases give the same record, so every process of a run and its resumption agree."""
    contents = [_contents(cases, case) for case in cases.files]
    salt = hashlib.sha256("".join(sorted(c for own in contents for c in own)).encode()).hexdigest()
    marks = (_marks(case, own, salt) for case, own in zip(cases.files, contents, strict=True))
    return {"salt": salt, "marks": sorted(set().union(*marks))}


def unseen(cases: BratsCases, records: Sequence[TrainingRecord]) -> BratsCases:
    """The cases of the people of whom no visit is in any of the records."""
    known = [(record["salt"], set(record["marks"])) for record in records]
    seen = set()
    for case in cases.files if known else ():
        contents = _contents(cases, case)
        if any(marks & _marks(case, contents, salt) for salt, marks in known):
            seen.add(case.person)
    return cases.only(case for case in cases.files if case.person not in seen)


def _contents(cases: BratsCases, case: CaseFiles) -> list[str]:
    """The outline survives converting and normalising; the images survive correcting the labels."""
    images, outline = (
        "".join(sorted(map(sha256, case.images))),
        cases.label_summaries[case.name].outline,
    )
    return [images, outline] if outline else [images]


def _marks(case: CaseFiles, contents: Iterable[str], salt: str) -> set[str]:
    def mark(text: str, rounds: int) -> str:
        return hashlib.pbkdf2_hmac("sha256", text.encode(), salt.encode(), rounds, 8).hex()

    marks = {mark(content, 1) for content in contents}
    # A plain name, such as `case1`, is someone else's in the next dataset.
    if names_a_visit(case.name):
        marks.add(mark(case.person, NAME_ROUNDS))
    return marks
