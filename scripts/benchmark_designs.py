"""What visits, selection and a study's size cost. With --hardest, try a large study's extremes."""

import time
from itertools import count

import click
from yardstick import Table, cpu_seconds

import scar_datasets as scar

LINES = {"A": "uniform(55, 95)", "left_lateral_ventricle": "baseline * (0.5 + 0.007 * A)"}
FREE = {"spread": 0.3, "neighbours": "free"}


def seconds(work) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def try_hardest(people: int, each: int) -> None:
    """Render the visits at both ends of everything that strains the generator."""
    cohort = scar.Cohort("alzheimer", size=people, resolution=4, do={"attend": 1})
    names = ["loss", "age", "years", "lesions.volume", "head.pitch", "head.yaw", "head.z"]
    table = cohort.table(columns=names)
    table["ventricle"] = 0.019 * (table.age + table.years) + 1.2 * table.loss
    table["pose"] = (table["head.pitch"] / 6).abs() + (table["head.z"] / 2).abs()
    table["both"] = table.loss.rank() + table.ventricle.rank()
    ways = ("loss", "ventricle", "lesions.volume", "pose", "both")
    ids = {id_ for way in ways for id_ in table.nlargest(each, way).id}
    ids |= set(table.nsmallest(each, "ventricle").id)
    for id_ in ids:
        cohort[id_]
    print(f"The {len(ids)} hardest of {len(table)} visits all rendered.")


@click.command(help=__doc__)
@click.option("--hardest", type=int, help="So many in each way, of 100,000 people.")
def main(hardest: int | None) -> None:
    if hardest:
        return try_hardest(100_000, hardest)
    table, ids = Table(), count()
    plain = scar.Cohort(scar.Recipe(variables=LINES, anatomy=FREE), size=1000)
    rule = "bernoulli(sigmoid(0.1 * (A - 85)))"
    selected = scar.Cohort(scar.Recipe(variables=LINES, anatomy=FREE, select=rule), size=1000)
    table.add("A subject", cpu_seconds(lambda: plain[next(ids)], 40))
    choose = selected.simulation.population.candidates
    table.add(
        "Choosing one of the 32% that a rule selects", cpu_seconds(lambda: choose([next(ids)]), 500)
    )
    table.add(
        "A counterfactual",
        cpu_seconds(lambda: plain.counterfactual(0, {"A": 60 + next(ids) % 30}), 29),
    )
    study = scar.Cohort(scar.Recipe(visits={"count": 30, "variables": LINES}, anatomy=FREE), size=9)
    table.stream("A further visit", iter(study), 29)
    table.stream("A visit of `alzheimer`", iter(scar.Cohort("alzheimer", size=9)), 20, 3)
    for people in (1000, 10**6):
        print(f"Opening `alzheimer` with {people} people:", end=" ")
        print(f"{seconds(lambda size=people: scar.Cohort('alzheimer', size=size)):.1f} s")
    large = scar.Cohort("alzheimer", size=20_000)
    print(f"Counting its visits: {seconds(large.__len__) / 0.02:.0f} µs a person")
    return None


if __name__ == "__main__":
    main()
