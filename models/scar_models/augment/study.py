"""The paper's experiment: does synthetic data undo a spurious correlation?"""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import cached_property, partial
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn import functional
from tqdm import tqdm

from scar_datasets.errors import ScarError
from scar_datasets.files import atomic, exclusive, write
from scar_datasets.store.staging import check_same
from scar_loaders.image_table import Column, ImageTable
from scar_models.augment import measures
from scar_models.augment.generator import Generator
from scar_models.augment.predictor import fit_predictor
from scar_models.augment.rebalance import categories, labelled, rebalance, resample_to_bias
from scar_models.augment.study_config import Study
from scar_models.augment.study_report import write_study_report
from scar_models.augment.train import LEARNING_RATE, train
from scar_models.training import Plan, best_device


def run_study(
    study: Study,
    folder: Path,
    *,
    embedding: measures.Embedding | None = None,
    progress: bool = False,
) -> pd.DataFrame:
    """Run or resume a study in `folder`, write its report, and return one row for each classifier.

    The default embedding is an encoder that is trained on the whole, unbiased pool.
    """
    settings = asdict(study) | {
        "embedding": getattr(embedding, "__name__", type(embedding).__name__)
    }
    fixed = {
        k: v
        for k, v in settings.items()
        if k not in ("biases", "labels", "seeds", "conditionings", "modes")
    }
    refusal = ScarError(f"Another process is running a study in {folder}.")
    with exclusive(folder / ".lock", refusal):
        if (folder / "study.json").exists():
            check_same(folder, json.loads((folder / "study.json").read_bytes()), fixed)
        write(folder / "study.json", json.dumps(settings, indent=1).encode())
        data = _Data(study, folder, embedding, progress)
        grid = list(product(study.seeds, study.biases, study.labels))
        cells = tqdm(grid, "Study", unit="setting", disable=not progress)
        results = pd.DataFrame(row for cell in cells for row in _Cell(data, *cell).results())
    write_study_report(results, folder, settings)
    return results


class _Data:
    """What all settings share. Tables are kept in the folder, so that a resumed study has them."""

    def __init__(
        self, study: Study, folder: Path, embedding: measures.Embedding | None, progress: bool
    ) -> None:
        self.study, self.folder, self._embedding = study, folder, embedding
        self._read = partial(study.source.read, progress=progress)
        self.pool = self._kept("pool", lambda: self._read("train", study.pool_size))
        categories(self.pool, study.target), categories(self.pool, study.attribute)

    @cached_property
    def tests(self) -> dict[str, ImageTable]:
        study, columns = self.study, self.pool.columns
        tests = {
            "": self._kept("test", lambda: self._read("test", study.test_size, columns=columns))
        }
        if isinstance(study.shift, str):
            tests["shifted_"] = replace(study.source, name=study.shift).read(
                "all", study.test_size, columns=columns
            )
        elif study.shift:
            tests["shifted_"] = self._kept(
                "shifted",
                lambda: self._read("test", study.test_size, columns=columns, do=study.shift),
            )
        return {
            prefix: labelled(table, study.target, study.attribute)
            for prefix, table in tests.items()
        }

    @cached_property
    def true_counterfactuals(self) -> ImageTable:
        """The pool, had each subject's target been the other value."""
        target = self.study.target
        total = sum(map(float, self.pool.columns[self.pool.index(target)].categories))

        def flip(variables: dict[str, float], _: Any) -> dict[str, float]:
            return {target: total - variables[target]}

        return self._kept(
            "true",
            lambda: self._read(
                "train", self.study.pool_size, columns=self.pool.columns, pairs=flip
            ),
        )

    @cached_property
    def embed(self) -> measures.Embedding:
        if self._embedding:
            return self._embedding
        encoder = fit_predictor(self.pool, 2 * self.study.classifier_steps, seed=0)
        return lambda images: encoder.features(images.to(best_device()))

    def _kept(self, name: str, read: Callable[[], ImageTable]) -> ImageTable:
        images, about = self.folder / "data" / f"{name}.npy", self.folder / "data" / f"{name}.json"
        if not about.exists():
            table = read()
            with atomic(images) as scratch:
                np.save(scratch, table.store)
            content = {
                "rows": table.rows.tolist(),
                "values": table.values.tolist(),
                "columns": [*map(asdict, table.columns)],
                "edges": table.edges,
            }
            write(about, json.dumps(content).encode())
        kept = json.loads(about.read_bytes())
        columns = tuple(Column(c["name"], tuple(c["categories"])) for c in kept["columns"])
        return ImageTable(
            np.load(images, "c"),
            np.array(kept["rows"]),
            np.array(kept["values"], np.float32),
            columns,
            tuple(map(tuple, kept["edges"])),
        )


class _Cell:
    """One seed, bias and share of labels."""

    def __init__(self, data: _Data, seed: int, bias: float, labels: float) -> None:
        self.data, self.study, self.seed = data, data.study, seed
        self.key = {"seed": seed, "bias": bias, "labels": labels}
        self.folder = data.folder / "runs" / f"seed{seed}-bias{bias:g}-labels{labels:g}"
        study, rng = data.study, np.random.default_rng(seed)
        rows = resample_to_bias(
            data.pool, study.target, study.attribute, bias, study.train_size, rng
        )
        self.known = rows[: max(round(labels * len(rows)), 4)]
        self.real, self.biased = data.pool.take(self.known), data.pool.take(rows)
        self.biased.values[len(self.known) :] = np.nan
        self._generators: dict[str, Generator] = {}

    def results(self) -> Iterator[dict[str, Any]]:
        methods: dict[str, Callable[[], dict[str, float]]] = {
            "none": lambda: self._classify(self.real),
            "reweighting": lambda: self._classify(self.real, weights=self._inverse_frequencies()),
            "plain augmentation": lambda: self._classify(self.real, transform=_jitter),
        }
        for kind, mode in product(self.study.conditionings, self.study.modes):
            methods[f"{kind} {mode}"] = partial(self._generated, kind, mode)
        if self.study.source.is_simulated:
            methods["true counterfactuals"] = lambda: self._augmented(
                self.data.true_counterfactuals.take(self.known)
            )
        for method, run in methods.items():
            path = self.folder / f"{method.replace(' ', '-')}.json"
            if not path.exists():
                write(path, json.dumps(run()).encode())
            yield {**self.key, "method": method, **json.loads(path.read_bytes())}

    def _generated(self, kind: str, mode: str) -> dict[str, float]:
        return self._augmented(
            rebalance(
                self._generator(kind),
                self.real,
                self.study.target,
                self.study.attribute,
                mode,
                self.seed,
            )
        )

    def _generator(self, kind: str) -> Generator:
        """With every label known, the VAE does not depend on the conditioning, so all share one."""
        if kind not in self._generators:
            trained = kind if np.isnan(self.biased.values).any() else "causal"
            plan = Plan(self.study.generator_steps, LEARNING_RATE, seed=self.seed, save_every=300)
            self._generators[kind] = model = train(
                self.biased, self.folder / trained, plan, trained, view=self.study.source.view
            )
            if trained != kind:
                torch.manual_seed(self.seed)
                model.set_conditioning(kind, self.biased.edges)
                model.fit_conditioning(self.biased.values)
        return self._generators[kind]

    def _augmented(self, synthetic: ImageTable) -> dict[str, float]:
        both = self.real.with_rows(
            chain(self.real.chunks(), synthetic.chunks()), 2 * len(self.real)
        )
        return self._classify(both) | measures.quality_and_diversity(
            self.real, synthetic, self.data.tests[""], self.data.embed
        )

    def _classify(self, table: ImageTable, **options: Any) -> dict[str, float]:
        study = self.study
        result: dict[str, float] = {}
        model = fit_predictor(
            table, study.classifier_steps, self.seed, only=study.target, **options
        )
        for prefix, test in self.data.tests.items():
            groupings = {study.attribute: categories(test, study.attribute)}
            if study.age:
                age = test.values[:, test.index(study.age)]
                groupings[study.age] = np.where(
                    np.isnan(age), -1, np.digitize(age, np.nanquantile(age, [1 / 3, 2 / 3]))
                )
            scores = model.read_table(test)[test.index(study.target)].diff()[:, 0].numpy()
            result |= {
                prefix + k: v
                for k, v in measures.classification(
                    categories(test, study.target), scores, groupings
                ).items()
            }
        return result

    def _inverse_frequencies(self) -> torch.Tensor:
        cells = (
            2 * categories(self.real, self.study.target)
            + categories(self.real, self.study.attribute)
        ).astype(int)
        return torch.tensor(1 / np.bincount(cells)[cells])


def _jitter(images: torch.Tensor) -> torch.Tensor:
    """Plain augmentation: a small affine change, a gain and some noise for each image."""
    count, dimensions = len(images), images.ndim - 2
    matrices = torch.eye(dimensions, dimensions + 1) + 0.05 * (
        2 * torch.rand(count, dimensions, dimensions + 1) - 1
    )
    grid = functional.affine_grid(
        matrices.to(images.device), list(images.shape), align_corners=False
    )
    gain = 1 + 0.05 * torch.randn(count, *[1] * (dimensions + 1), device=images.device)
    return functional.grid_sample(
        images, grid, align_corners=False
    ) * gain + 0.01 * torch.randn_like(images)
