"""What must hold for any recipe. These mix every effect, often at the ends of its ranges."""

from contextlib import suppress

import networkx as nx
import pytest
from helpers import assert_same
from hypothesis import assume, example, given, settings, strategies as st

import scar_datasets as scar
from scar_datasets.effects.registry import BUILT_IN

REGIONS = ["left_lateral_ventricle", "left_hippocampus", "right_putamen"]
SETTINGS = {n: s for effect in BUILT_IN for n, s in effect.settings_for(REGIONS[2:]).items()}
POSITION = ["tumor.x", "tumor.y", "tumor.z"]
VOLUME_TOLERANCE = {"rel": 0.01, "abs": 0.006}
WEIGHTLESS = {"tumor.volume": 100, "tumor.mass_effect": 0, REGIONS[0]: "baseline + 0 * A"}


def spellings(low, high):
    """An end of a range as a number, as a sum or through a parent; or a draw from all of it."""
    ends = [form.format(end) for end in (low, high) for form in ("{}", "{} + 0", "{} + 0 * A")]
    return st.sampled_from([*ends, f"uniform({low}, {high})"])


@st.composite
def equations(draw):
    lines = {}
    for region in draw(st.lists(st.sampled_from(REGIONS), min_size=1, unique=True)):
        lines[region] = draw(st.sampled_from(["baseline", "baseline * (0.8 + 0.4 * A)"]))
    for effect in BUILT_IN:
        own = [name for name in effect.settings_for(REGIONS[2:]) if name not in POSITION]
        if own and draw(st.booleans()):
            for name in [own[0], *draw(st.lists(st.sampled_from(own), max_size=3))]:
                lines[name] = draw(spellings(*SETTINGS[name][1:]))
    if "tumor.volume" in lines and draw(st.booleans()):
        lines |= dict.fromkeys(POSITION, "uniform(-130, 130)")
    return lines


def open_cohort(lines, resolution, **anatomy):
    """A recipe may be refused when it is loaded; a wrong number is the fault."""
    anatomy = {"field_of_view": [256, 288, 256], **anatomy}
    recipe = scar.Recipe(
        variables={"A": "uniform(0, 1)", **lines, "Y": REGIONS[0] if REGIONS[0] in lines else "A"},
        anatomy=anatomy,
    )
    with suppress(scar.UnreachableError):
        return scar.Cohort(recipe, size=1, resolution=resolution)
    return assume(False)


@settings(max_examples=10)
@given(equations())
@example(WEIGHTLESS)
@example(WEIGHTLESS | {"tumor.mass_effect": "1 - 1", "anatomy.size": 0.5})
def test_the_numbers_are_those_of_the_equations_and_of_the_labels(lines):
    cohort = open_cohort(lines, resolution=1)
    sample = cohort.lazy(0)
    counts = sample.scene.warp.count(cohort.schema.grid)
    for region in lines.keys() & REGIONS:
        factor = 0.8 + 0.4 * sample["variables"]["A"] if "0.4" in lines[region] else 1
        assert sample["volumes"][region] == sample["variables"][region]
        assert sample["volumes"][region] == pytest.approx(factor * sample["baseline"][region])
    for region, volume in sample["volumes"].items():
        found = counts[cohort.schema.regions[region]] / 1000
        assert found == pytest.approx(volume, rel=0.025, abs=0.08), region


@settings(max_examples=10)
@given(equations(), st.integers(0, 99))
@example(WEIGHTLESS, 2)
def test_setting_a_variable_to_its_own_value_gives_the_same_subject(lines, pick):
    cohort = open_cohort(lines, resolution=8)
    factual = cohort[0]
    name = list(factual["variables"])[pick % len(factual["variables"])]
    other = cohort.counterfactual(0, {name: factual["variables"][name]})
    assert_same(other | {"dag": ""}, factual | {"dag": ""})


@settings(max_examples=20)
@given(equations(), st.integers(0, 99), st.floats(0, 1), st.sampled_from(["held", "free"]))
@example({"left_lateral_ventricle": "baseline", "left_hippocampus": "baseline"}, 1, 1, "free")
@example({"left_lateral_ventricle": "baseline", "left_hippocampus": "baseline"}, 2, 0, "held")
def test_only_descendants_in_the_full_graph_move(lines, pick, share, neighbours):
    cohort = open_cohort(lines, resolution=8, neighbours=neighbours)
    name = ["A", *lines][pick % (1 + len(lines))]
    _, low, high = SETTINGS.get(name, (0, 0, 1))
    value = f"{0.6 + 0.7 * share} * baseline" if name in REGIONS else low + share * (high - low)
    try:
        pair = cohort.lazy(0), cohort.lazy(0, {name: value})
        before, after = (sample["volumes"] | sample["variables"] for sample in pair)
    except scar.UnreachableError:
        assume(False)
    graph = nx.compose(
        cohort.full_graph, scar.Cohort(cohort.recipe, size=1, do={name: value}).full_graph
    )
    assert nx.is_directed_acyclic_graph(cohort.full_graph)
    downstream = {name, *nx.descendants(graph, name)}
    for column in before.keys() - downstream:
        tolerance = {"rel": 0, "abs": 0} if column in pair[0]["variables"] else VOLUME_TOLERANCE
        assert after[column] == pytest.approx(before[column], **tolerance), column
    if "image" not in downstream:
        assert (pair[0]["image"] == pair[1]["image"]).all()
