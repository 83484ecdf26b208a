"""Write a dataset: in parallel, resumably, and the same whoever writes it."""

import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from joblib import cpu_count
from tqdm import tqdm

from scar_datasets.cohort import Cohort, Source, open_source
from scar_datasets.errors import StoreError
from scar_datasets.files import write
from scar_datasets.parallel import run_all
from scar_datasets.store import nifti_format, parquet_format
from scar_datasets.store.card import write_card
from scar_datasets.store.files import LocalFiles
from scar_datasets.store.manifest import (
    ATLAS,
    DEFAULT_FORMATS,
    MANIFEST,
    RECIPE,
    Checksum,
    Manifest,
    digest_of,
    parse_formats,
)
from scar_datasets.store.shards import Shard, checksums
from scar_datasets.store.staging import check_same, publish, staging, unpublish


def generate(
    source: Source,
    output: str | Path,
    split: str | None = None,
    *,
    formats: str | Sequence[str] = DEFAULT_FORMATS,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    **options: Any,
) -> Manifest:
    """Write one split, or all of them, to a folder that is ready for the Hub.

    Calling it again resumes, or verifies a folder that is finished.

    Args:
        formats: Any of `zarr`, `parquet` and `nifti`. The `tabular` config is always written.
        workers: Processes on this machine; by default, one for each core.
        scheduler: The address of a Dask scheduler whose workers see `output` at the same path.
        options: Those of `Cohort`. `size` is the size of each split.
    """
    folder = Path(output).expanduser().resolve()
    cohorts = [
        Cohort(source, name, **options)
        for name in ([split] if split else open_source(source).splits)
    ]
    manifest = Manifest.describing(cohorts, parse_formats(formats))
    recipe = cohorts[0].recipe
    text = recipe.to_yaml(atlas="default" if recipe.atlas_source == "default" else ATLAS)
    if (folder / MANIFEST).exists():
        files = LocalFiles(folder)
        check_same(
            folder,
            _job(files.manifest(), files.local(RECIPE).read_text("utf-8")),
            _job(manifest, text),
        )
        if not manifest.renderable:
            raise StoreError(
                f"{folder} is finished, and its callables may have been others. Choose another"
                " folder."
            )
        return files.verify(progress=progress)

    with staging(
        folder, _job(manifest, text) | {"first subject": cohorts[0].lazy(0)["variables"]}
    ) as stage:
        unpublish(folder, manifest.units)

        def shards(cohort: Cohort) -> Iterator[Shard]:
            count = -(-len(cohort) // manifest.shard_size)
            return (
                Shard(cohort, index, manifest.shard_size, manifest.formats, stage)
                for index in range(count)
            )

        total = sum(manifest.splits.values())
        receipts = {(path.parent.name, int(path.stem)) for path in stage.glob("receipts/*/*.json")}
        by_split = {cohort.split: cohort for cohort in cohorts}
        begun = [
            Shard(by_split[name], index, manifest.shard_size, manifest.formats, stage)
            for name, index in receipts
        ]
        done = {
            (shard.cohort.split, shard.index): len(shard.subjects)
            for shard in begun
            if shard.is_done()
        }
        left = total - sum(done.values())
        _check_space(cohorts[0], manifest.formats, left, stage, progress)
        jobs = (
            shard
            for cohort in cohorts
            for shard in shards(cohort)
            if (cohort.split, shard.index) not in done
        )
        workers = min(workers or cpu_count(), max(left // manifest.shard_size, 1))
        with tqdm(
            desc="Generating",
            total=total,
            initial=total - left,
            unit="subject",
            disable=not progress,
        ) as bar:
            for count in run_all(Shard.write, jobs, workers, scheduler):
                bar.update(count)

        write(stage / RECIPE, text.encode())
        extras = [stage / RECIPE]
        if recipe.atlas_source != "default":
            extras.append(Path(shutil.copyfile(recipe.atlas_source, stage / ATLAS)))
        written: dict[str, Checksum] = {}
        for cohort in cohorts:
            if not all(map(Shard.is_present, shards(cohort))):
                raise StoreError(
                    f"Some shards are not in {folder}. Every worker must see it at that path."
                )
            written |= {
                path: checksum
                for shard in shards(cohort)
                for path, checksum in shard.files().items()
            }
            extras += _write_tables(cohort, list(shards(cohort)), stage)
        written |= checksums(stage, extras)
        manifest = replace(manifest, digest=digest_of(written), files=written)
        manifest = replace(
            manifest, files=written | checksums(stage, write_card(stage, manifest, cohorts[0]))
        )
        publish(folder, manifest)
    return manifest


def _job(manifest: Manifest, recipe: str) -> dict[str, Any]:
    """All that decides a dataset's content."""
    settings = {k: v for k, v in asdict(manifest).items() if k not in ("schema", "digest", "files")}
    return {
        "recipe's name": manifest.schema.name,
        "resolution": manifest.schema.resolution,
        **settings,
        "recipe": recipe,
    }


def _check_space(
    cohort: Cohort, formats: Sequence[str], subjects: int, stage: Path, say: bool
) -> None:
    """Measure one subject's files, and refuse a job that the disk cannot hold."""
    with tempfile.TemporaryDirectory(dir=stage) as scratch:
        Shard(cohort, 0, 1, formats, Path(scratch)).write()
        needed = subjects * sum(
            path.stat().st_size for path in Path(scratch).rglob("*") if path.is_file()
        )
    free = shutil.disk_usage(stage).free
    message = f"{subjects} subjects need about {_bytes(needed)} of disk; {_bytes(free)} is free."
    if needed > free:
        raise StoreError(
            f"{message} Make room, or choose a smaller size, fewer formats or larger voxels."
        )
    if say:
        print(message, file=sys.stderr)


def _bytes(count: int) -> str:
    return tqdm.format_sizeof(count, "B")


def _write_tables(cohort: Cohort, shards: Sequence[Shard], stage: Path) -> list[Path]:
    def rows() -> Iterator[dict[str, Any]]:
        return chain.from_iterable(map(Shard.rows, shards))

    paths: list[Path] = []
    stream = rows()
    while part := list(islice(stream, parquet_format.TABULAR_ROWS)):
        paths.append(stage / "tabular" / cohort.split / parquet_format.file_name(len(paths)))
        parquet_format.write_table(paths[-1], cohort.schema, part)
    if "nifti" in shards[0].formats:
        paths += nifti_format.write_descriptions(
            stage / "nifti" / cohort.split, cohort.schema, rows()
        )
    return paths
