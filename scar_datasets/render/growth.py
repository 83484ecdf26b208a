"""Where a tumor starts, and when its spread would reach each point of the template."""

import heapq
from functools import lru_cache

import numpy as np
from scipy import ndimage

from scar_datasets.anatomy.atlas import Atlas
from scar_datasets.causal.noise import Key, between, uniforms
from scar_datasets.errors import UnreachableError
from scar_datasets.render.fields import Field, Texture
from scar_datasets.render.jit import f32, inline, kernel
from scar_datasets.render.mass import template_volume
from scar_datasets.render.tissue import SPACING, describe_tissue

NEVER = 1000.0
"""The arrival time of a point that the spread does not reach."""
MAX_SNAP_MM = 12


def random_site(atlas: Atlas, key: Key) -> np.ndarray:
    """A point of the cerebrum; most likely in the white matter under the cortex."""
    sites, cumulative = _sites(atlas)
    return sites[np.searchsorted(cumulative, uniforms(key, 1)[0] * cumulative[-1])]


def nearest_site(atlas: Atlas, point: np.ndarray) -> np.ndarray:
    """The nearest point at which a tumor can start, which must be within `MAX_SNAP_MM`."""
    tissue = describe_tissue(atlas)
    sites = SPACING * np.argwhere(tissue.open & (tissue.intensity > tissue.levels[0]))
    squares = np.square(sites - point).sum(axis=1)
    if squares.min() > MAX_SNAP_MM**2:
        raise UnreachableError(
            "tumor.x, tumor.y and tumor.z give a point outside the brain's tissue."
        )
    return sites[squares.argmin()]


def spread(atlas: Atlas, site: np.ndarray, volume: float, key: Key) -> Field:
    """Arrival times of edema, which follows white matter, and of the mass, which does less so.

    The times do not depend on `volume` (ml), which only says how far to follow them. So a larger
    tumor is the same lesion, later.
    """
    tissue = describe_tissue(atlas)
    grey_speed, lumps, patches = between((*key, "speeds"), [(0.15, 0.5), (0.3, 0.7), (0.2, 0.5)])
    voxels, white, barrier = _medium(atlas)
    noise = Texture.draw((*key, "medium"), 6).at(voxels)
    seeds, delays = _seeds(atlas, site, key)
    limit = int(template_volume(atlas, 2.2 * volume + 20) / SPACING**3)
    times = []
    for base, unevenness in ((grey_speed, patches * noise[0]), (0.8, lumps * noise[1])):
        slowness = np.zeros(tissue.open.shape, np.float32)
        resistance = SPACING * barrier * np.maximum(1 + unevenness / 2, 0.4) ** 2
        slowness[tissue.open] = resistance / (base + (1 - base) * white) + 0.3
        times.append(_march(np.pad(slowness, 1), seeds // SPACING + 1, delays, limit))
    box = ndimage.find_objects((np.minimum(*times) < NEVER).view(np.uint8))[0]
    box = tuple(slice(max(part.start - 2, 0), part.stop + 2) for part in box)
    channels = [_extended(time[box]) for time in times]
    return Field.of(channels, SPACING * (np.array([part.start for part in box]) - 1), SPACING)


def _extended(time: np.ndarray) -> np.ndarray:
    """Carry the times one voxel into ventricles and background, so a lesion reaches their walls."""
    nearby = np.minimum(ndimage.minimum_filter(time, 3) + 1.5 * SPACING, NEVER)
    return np.where(time < NEVER, time, nearby)


def _seeds(atlas: Atlas, site: np.ndarray, key: Key) -> tuple[np.ndarray, np.ndarray]:
    """The site, and in some subjects one or two satellites that start later."""
    sites, _ = _sites(atlas)
    distance = np.sqrt(np.square(sites - site).sum(axis=1))
    near = sites[(distance > 18) & (distance < 55)]
    seeds, delays = [site], [0.0]
    for place, chance in enumerate((0.3, 0.1)):
        ranges = [(0, 1), (0, len(near)), (5, 20)]
        happens, which, delay = between((*key, "satellite", place), ranges)
        if happens < chance and len(near):
            seeds.append(near[int(which)])
            delays.append(delay)
    return np.array(seeds), f32(delays)


@lru_cache(maxsize=4)
def _sites(atlas: Atlas) -> tuple[np.ndarray, np.ndarray]:
    tissue = describe_tissue(atlas)
    allowed = tissue.cerebrum if tissue.cerebrum.any() else tissue.open
    depth = tissue.distances.values[..., 0][allowed]
    weight = (0.3 + tissue.whiteness(tissue.intensity[allowed])) * np.minimum(depth / 10, 1) ** 2
    return SPACING * np.argwhere(allowed), np.cumsum(weight * ~tissue.dura[allowed], dtype=float)


@lru_cache(maxsize=4)
def _medium(atlas: Atlas) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The open voxels, their share of white matter, and how much fluid and dura slow them."""
    tissue = describe_tissue(atlas)
    intensity, (fluid, grey, _) = tissue.intensity[tissue.open], tissue.levels
    barrier = 1 + np.clip((grey - intensity) / (grey - fluid), 0, 1) + 12 * tissue.dura[tissue.open]
    points = np.ascontiguousarray(SPACING * np.argwhere(tissue.open).T, np.float32)
    return points, tissue.whiteness(intensity), f32(barrier)


@kernel
def _march(slowness: np.ndarray, seeds: np.ndarray, delays: np.ndarray, limit: int) -> np.ndarray:
    """Fast marching (Sethian 1996) over `limit` voxels. A voxel of slowness 0 is a wall."""
    _, ny, nz = slowness.shape
    cost, settled = slowness.ravel(), np.full(slowness.size, NEVER, f32)
    trial = settled.copy()
    starts = (seeds[:, 0] * ny + seeds[:, 1]) * nz + seeds[:, 2]
    front = [(delays[n], starts[n]) for n in range(len(seeds))]
    heapq.heapify(front)
    while front and limit:
        time, voxel = heapq.heappop(front)
        if settled[voxel] < NEVER:
            continue
        settled[voxel], limit = time, limit - 1
        for step in (1, -1, nz, -nz, ny * nz, -ny * nz):
            n = voxel + step
            if cost[n] > 0 and settled[n] == NEVER:
                a, b = min(settled[n - 1], settled[n + 1]), min(settled[n - nz], settled[n + nz])
                time = _eikonal(a, b, min(settled[n - ny * nz], settled[n + ny * nz]), cost[n])
                if time < trial[n]:
                    trial[n] = time
                    heapq.heappush(front, (time, n))
    return settled.reshape(slowness.shape)


@inline
def _eikonal(a: float, b: float, c: float, cost: float) -> float:
    """The time at a voxel, from the earliest neighbour along each axis."""
    a, b = min(a, b), max(a, b)
    a, b, c = min(a, c), min(b, max(a, c)), max(b, c)
    b, c, time = b - a, c - a, np.float64(cost)
    if time > b:
        time = (b + np.sqrt(2 * cost * cost - b * b)) / 2
    if time > c:
        time = (b + c + np.sqrt(max((b + c) ** 2 - 3 * (b * b + c * c - cost * cost), 0))) / 3
    return f32(a + time)
