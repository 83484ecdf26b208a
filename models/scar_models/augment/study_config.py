"""The settings of a bias study."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from scar_datasets import ScarError
from scar_datasets.inputs import number, one_of, parse_yaml, whole
from scar_loaders.views import parse_planes
from scar_models.augment.conditioning import CONDITIONINGS
from scar_models.augment.rebalance import MODES
from scar_models.augment.sources import Source

BUILT_IN = Path(__file__).with_name("studies")


@dataclass(frozen=True)
class Study:
    """The keys of a study's YAML. Those of `Source` may stand beside them."""

    source: Source
    target: str
    """The two-valued variable to classify."""
    attribute: str
    """The two-valued variable that the bias ties it to."""
    age: str = ""
    """A continuous variable whose thirds are compared for fairness."""
    pool_size: int = 2600
    """The rows from which each biased training set is drawn."""
    train_size: int = 1200
    test_size: int = 600
    shift: dict[str, str] | str = field(default_factory=dict)
    """Another site: an intervention on simulated data, or a second CSV."""
    biases: tuple[float, ...] = (0.95,)
    labels: tuple[float, ...] = (1.0,)
    seeds: tuple[int, ...] = (0, 1, 2)
    conditionings: tuple[str, ...] = tuple(CONDITIONINGS)
    modes: tuple[str, ...] = MODES
    generator_steps: int = 900
    classifier_steps: int = 300

    @classmethod
    def load(cls, name: str) -> "Study":
        """Read a YAML file, or the built-in `dementia` or `paper`. Paths are relative to it."""
        path = BUILT_IN / f"{name}.yaml" if name in ("dementia", "paper") else Path(name)
        content = {key.lower(): value for key, value in parse_yaml(path.read_bytes()).items()}
        own, of_source = [f.name for f in fields(cls)], [f.name for f in fields(Source)][1:]
        for key in content:
            one_of("key of a study named", key, own + of_source)
        if absent := [key for key in ("source", "target", "attribute") if key not in content]:
            raise ScarError(f"{path} needs the key {absent[0]!r}.")
        values = {key: _checked(key, value, path.parent) for key, value in content.items()}
        view = {key: values.pop(key) for key in of_source if key in values}
        return cls(Source(values.pop("source"), **view), **values)

    def quick(self) -> "Study":
        """One seed, at the strongest bias, with the most and the fewest labels, on less data."""
        return replace(
            self,
            biases=(max(self.biases),),
            labels=tuple(dict.fromkeys([max(self.labels), max(min(self.labels), 0.1)])),
            seeds=self.seeds[:1],
            pool_size=min(self.pool_size, 1400),
            train_size=min(self.train_size, 600),
            test_size=min(self.test_size, 300),
            generator_steps=min(self.generator_steps, 600),
            classifier_steps=min(self.classifier_steps, 200),
        )


def _checked(key: str, value: Any, folder: Path) -> Any:
    items = value if isinstance(value, list) else [value]
    if key.endswith(("_size", "_steps")) or key == "side":
        return whole(key, value, 1, 10**7)
    if key in ("biases", "labels"):
        return tuple(number(key, item, 0.001, 1) for item in items)
    if key == "seeds":
        return tuple(whole(key, item, 0, 2**32) for item in items)
    if key in ("conditionings", "modes"):
        return tuple(
            one_of(key[:-1], item, MODES if key == "modes" else CONDITIONINGS) for item in items
        )
    if key == "slices":
        return tuple(parse_planes(",".join(map(str, items))))
    if key == "variables":
        return tuple(map(str, items))
    if key == "resolution":
        return number(key, value, 0.4, 16)
    if key == "shift" and isinstance(value, dict):
        return value
    if not isinstance(value, str):
        raise ScarError(f"{key} should be text, not {value!r:.60}.")
    may_be_file = key in ("source", "graph", "shift") and not value.startswith("scar/")
    return str((folder / value).resolve()) if may_be_file and (folder / value).exists() else value
