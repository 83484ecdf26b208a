"""Train CausalX-Net on streamed simulations, on BraTS folders, or on one after the other."""

from dataclasses import asdict
from pathlib import Path

import joblib
import torch

from scar_datasets import Cohort, ScarError
from scar_datasets.simulate import locate
from scar_loaders import dataloader
from scar_loaders.brats import BratsCases
from scar_models import checkpoints, training
from scar_models.causalx.cases import open_training_cases
from scar_models.causalx.inputs import Augment, NormalisedPatches
from scar_models.causalx.losses import Objective, regions, true_regions
from scar_models.causalx.network import Architecture, CausalXNet
from scar_models.causalx.training_record import record_of
from scar_models.outputs import TRAINING

VALIDATION_SUBJECTS = 8
PATCHES_PER_SUBJECT = 4


def train(
    source: str,
    folder: Path,
    plan: training.Plan,
    architecture: Architecture,
    *,
    initial: CausalXNet | None = None,
    subjects: int = 1,
    workers: int = 1,
    recompute: bool = False,
    n4: bool = False,
    force: bool = False,
) -> CausalXNet:
    """Train, or resume the run in `folder`. A recipe gives new subjects at every step.

    Args:
        initial: A model of the same layers to fine-tune.
        subjects: Subjects in a batch, on each process. Each gives four patches.
        recompute: Use gradient checkpointing.
        force: Replace files in `folder` that no run wrote, or that were edited.
    """
    TRAINING.check(folder, force=force)
    accelerator = training.start(plan)
    cpu_bf16 = accelerator.mixed_precision == "bf16" and accelerator.device.type == "cpu"
    if cpu_bf16 and architecture.patch <= 16 * architecture.stem:
        raise ScarError(
            "On a CPU, bf16 gives wrong gradients for so small a patch; use a larger one."
        )
    torch.set_num_threads(min(torch.get_num_threads(), max(joblib.cpu_count() - workers, 1)))
    model = CausalXNet(architecture)
    if initial:
        model.load_state_dict(initial.state_dict())
    model.backbone.recompute = recompute
    cases, held_out = open_training_cases(
        source, held_out=VALIDATION_SUBJECTS, seed=plan.seed, n4=n4
    )
    model.trained_on = list(initial.trained_on or []) if initial else []
    if isinstance(cases, BratsCases):
        if _resumes_by_path(folder, source):
            # That release split by case, so people who are now held out may have been trained on.
            model.trained_on.append(record_of(BratsCases(locate(source), labelled=True)))
        else:
            model.trained_on.append(record_of(cases))
            source = f"real cases {model.trained_on[-1]['salt'][:12]}"  # a path is private
    view = NormalisedPatches(
        model.architecture.patch, centre="tumor", share=0.55, per_subject=PATCHES_PER_SUBJECT
    )
    loader = dataloader(
        cases,
        batch_size=subjects,
        view=view,
        transform=Augment(),
        endless=isinstance(cases, Cohort) and not cases.is_stored,
        num_workers=workers,
        persistent_workers=workers > 0,
    )
    batches = list(dataloader(held_out, view=view, rank=0, world_size=1))

    def validate() -> dict[str, float]:
        """Dice pooled over fixed patches."""
        overlap, total = torch.zeros(3), torch.zeros(3)
        for batch in batches:
            logits = model(batch["image"].to(accelerator.device)).logits
            found = regions(logits.softmax(1)).cpu() > 0.5
            wanted = true_regions(batch["tumor"][:, 0])
            overlap += 2 * (found & wanted).sum((0, 2, 3, 4))
            total += found.sum((0, 2, 3, 4)) + wanted.sum((0, 2, 3, 4))
        whole, core, enhancing = (overlap / total.clamp(min=1)).tolist()
        return {"dice_wt": whole, "dice_tc": core, "dice_et": enhancing}

    settings = {"source": source, "graph": cases.schema.dag, "n4": n4, **asdict(architecture)}
    training.fit(
        accelerator,
        Objective(model),
        loader,
        plan,
        folder,
        settings=settings,
        export=model.save,
        validate=validate,
        force=force,
    )
    return model.eval()


def _resumes_by_path(folder: Path, source: str) -> bool:
    """Whether `folder` holds a run on `source` from version 0.1.0, which stored the cases' path."""
    try:
        header, _ = checkpoints.load(folder / training.STATE_FILE, "training state")
    except ScarError:  # There is none, or it is a file that `force` will replace.
        return False
    return header["settings"].get("source") == source
