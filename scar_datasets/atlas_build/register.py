"""Register one scan to the template: an affine, then a stationary velocity field.

A point `p` of the template's grid is the point `affine @ p` of the scan, in mm, and shows the
anatomy of the template at `exp(velocity)(p)`. The affine has a rotation, a shift and one scale for
each axis; shear is left to the velocity. The generator drops the pose and keeps the rest.
"""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import torch
from monai.losses import LocalNormalizedCrossCorrelationLoss
from monai.networks.blocks import DVF2DDF
from monai.networks.layers import GaussianFilter
from monai.networks.utils import meshgrid_ij
from nibabel.affines import apply_affine, from_matvec
from torch.nn import functional

from scar_datasets.inputs.images import Volume

STAGES = ((4, 80, 1.0), (2, 30, 0.5))
"""Image spacing in mm, steps and step length in mm. The velocity's grid is twice as coarse."""

STIFFNESS = 0.9
"""Weight of the velocity's squared gradient against the images' similarity."""

warnings.filterwarnings("ignore", message="monai.networks.blocks.Warp: Using PyTorch")


@dataclass(frozen=True)
class Registration:
    """How one scan relates to the template."""

    affine: np.ndarray
    """`[4, 4]`, from the template's voxels to the scan's mm."""
    velocity: np.ndarray
    """`[X / 4, Y / 4, Z / 4, 3]`, in template mm."""
    score: float
    """Correlation of the scan's and the deformed template's fine detail; 1 is perfect."""
    preview: np.ndarray
    """`[2, X / 2, Y / 2]`: an axial slice of the scan, and of the deformed template."""

    @property
    def scale(self) -> np.ndarray:
        """The head's size along each axis, relative to the template."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)


def register(template: Volume, scan: Volume) -> Registration:
    """Fit the affine and the velocity field of one skull-stripped scan.

    It runs on one thread: the order of a sum, and so its last digits, depends on their number.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return _register(template, replace(scan, voxels=np.ascontiguousarray(scan.voxels)))
    finally:
        torch.set_num_threads(threads)


def _register(template: Volume, scan: Volume) -> Registration:
    affine = _fit_affine(template, scan)
    velocity = None
    for spacing, steps, step_length in STAGES:
        moving = _template_at(template, spacing)
        voxels = scan.smoothed(spacing).resampled(moving.shape[2:], affine @ _scaling(spacing))
        fixed = _normalised(voxels)
        velocity = _fit_velocity(moving, fixed, velocity, spacing, steps, step_length)
    assert velocity is not None
    warped = _sample(moving, _flow(velocity, 2 * spacing, moving.shape[2:]) / spacing)
    pair = torch.cat([fixed, warped])
    detail = (pair - GaussianFilter(3, 3.0)(pair))[:, 0, _interior(fixed)]
    return Registration(
        affine=affine,
        velocity=velocity[0].movedim(0, -1).numpy(),
        score=float(torch.corrcoef(detail)[0, 1].nan_to_num()),
        preview=pair[:, 0, :, :, round(pair.shape[-1] * 0.53)].numpy(),
    )


def labels_on_template(labels: Volume, fit: Registration, shape: tuple[int, ...]) -> np.ndarray:
    """Carry a scan's label map to the template's grid of the given shape."""
    velocity = torch.from_numpy(fit.velocity).movedim(-1, 0)[None]
    matrix = torch.tensor(np.linalg.solve(labels.affine, fit.affine), dtype=torch.float32)
    points = _flow(-velocity, 4, shape) @ matrix[:3, :3].T + matrix[:3, 3]
    image = torch.from_numpy(np.ascontiguousarray(labels.voxels, np.float32))[None, None]
    return _sample(image, points, "nearest")[0, 0].numpy()


def _fit_affine(template: Volume, scan: Volume) -> np.ndarray:
    """Start from the brains' centres and sizes, and maximise the images' correlation at 4 mm."""
    fixed = _template_at(template, 4)
    moving = _normalised(scan.smoothed(4).voxels)
    inside = np.argwhere(fixed[0, 0].numpy() > 0.3) * 4.0
    brain = apply_affine(scan.affine, np.argwhere(moving[0, 0].numpy() > 0.3))
    size = np.sqrt(brain.var(axis=0).sum() / inside.var(axis=0).sum())
    origin, centre = (torch.tensor(x.mean(axis=0), dtype=torch.float32) for x in (inside, brain))
    to_voxels = torch.tensor(np.linalg.inv(scan.affine), dtype=torch.float32)
    points = _lattice(fixed.shape[2:]) * 4
    parameters = torch.zeros(3, 3, requires_grad=True)

    def transform() -> tuple[torch.Tensor, torch.Tensor]:
        turn, stretch, shift = parameters
        rotation = torch.linalg.matrix_exp(torch.linalg.cross(torch.eye(3), turn.expand(3, 3)))
        linear = rotation * (float(size) * stretch.exp())
        return linear, centre + 50 * shift - linear @ origin

    optimiser = torch.optim.Adam([parameters], lr=0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 100)
    for _ in range(100):
        linear, offset = transform()
        in_scan = points @ linear.T + offset
        warped = _sample(moving, in_scan @ to_voxels[:3, :3].T + to_voxels[:3, 3])
        optimiser.zero_grad()
        (-functional.cosine_similarity(warped.flatten(), fixed.flatten(), dim=0)).backward()
        optimiser.step()
        schedule.step()
    return from_matvec(*(x.detach().double().numpy() for x in transform()))


def _fit_velocity(
    moving: torch.Tensor,
    fixed: torch.Tensor,
    start: torch.Tensor | None,
    spacing: int,
    steps: int,
    step_length: float,
) -> torch.Tensor:
    """Add to `start` a smooth `[1, 3, X, Y, Z]` update, in mm, that raises the similarity."""
    shape = [side // 2 + 1 for side in fixed.shape[2:]]
    start = torch.zeros(1, 3, *shape) if start is None else _resized(start, shape)
    update = torch.zeros_like(start, requires_grad=True)
    smooth = GaussianFilter(3, 1.0)
    similarity = LocalNormalizedCrossCorrelationLoss(kernel_size=5, smooth_dr=0.01)
    optimiser = torch.optim.Adam([update], lr=step_length, eps=1e-7)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.3, steps)
    for _ in range(steps):
        velocity = start + smooth(update)
        warped = _sample(moving, _flow(velocity, 2 * spacing, fixed.shape[2:]) / spacing)
        slopes = (velocity.diff(dim=axis) / (2 * spacing) for axis in (2, 3, 4))
        roughness = sum(slope.square().mean() for slope in slopes)
        misfit = similarity(warped, fixed) + 3 * functional.mse_loss(warped, fixed)
        loss = misfit + STIFFNESS * roughness
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return (start + smooth(update)).detach()


def _flow(velocity: torch.Tensor, spacing: int, shape: tuple[int, ...]) -> torch.Tensor:
    """Where `exp(velocity)` takes each point of a grid over the template: `[*shape, 3]` mm."""
    displacement = DVF2DDF(num_steps=5, padding_mode="border")(velocity / spacing)
    nodes = _lattice(velocity.shape[2:]).movedim(-1, 0)
    return _resized((nodes + displacement) * spacing, list(shape))[0].movedim(0, -1)


def _sample(image: torch.Tensor, points: torch.Tensor, mode: str = "bilinear") -> torch.Tensor:
    """Read `image` `[1, 1, ...]` at `points` `[X, Y, Z, 3]`, given in its voxels."""
    grid = (points * (2 / (torch.tensor(image.shape[2:]) - 1)) - 1).flip(-1)
    return functional.grid_sample(image, grid[None], mode=mode, align_corners=True)


def _resized(field: torch.Tensor, shape: list[int]) -> torch.Tensor:
    return functional.interpolate(field, shape, mode="trilinear", align_corners=True)


def _lattice(shape: tuple[int, ...]) -> torch.Tensor:
    return torch.stack(meshgrid_ij(*(torch.arange(float(side)) for side in shape)), dim=-1)


def _scaling(spacing: int) -> np.ndarray:
    return np.diag([spacing, spacing, spacing, 1.0])


def _template_at(template: Volume, spacing: int) -> torch.Tensor:
    return _normalised(template.smoothed(spacing).voxels[::spacing, ::spacing, ::spacing])


def _normalised(voxels: np.ndarray) -> torch.Tensor:
    """Scale so that typical brain tissue is 1, and cap what is far brighter."""
    typical = np.median(voxels[voxels > voxels.mean()]) if voxels.any() else 1
    return torch.tensor(np.clip(voxels / typical, 0, 1.5), dtype=torch.float32)[None, None]


def _interior(image: torch.Tensor) -> torch.Tensor:
    """The brain without its outer 6 mm, where the edge of the mask would dominate a score."""
    return GaussianFilter(3, 1.5)((image > 0.1).float())[0, 0] > 0.97
