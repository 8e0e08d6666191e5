"""The cards that can be compiled for without being there."""

from typing import NamedTuple

import xlacore


class _Card(NamedTuple):
    """Nominal figures. Those after the shared memory only steer XLA's cost model."""

    capability: tuple[int, int]
    threads_per_core: int
    shared_kib_per_core: int
    cores: int
    lanes_per_core: int
    gigahertz: float
    cache_mib: int
    memory_gib: int
    gigabytes_per_second: int


CARDS = {
    "t4": _Card((7, 5), 1024, 64, 40, 64, 1.59, 4, 16, 320),
    "a100": _Card((8, 0), 2048, 164, 108, 64, 1.41, 40, 80, 2039),
    "a10": _Card((8, 6), 1536, 100, 72, 128, 1.70, 6, 24, 600),
    "rtx3090": _Card((8, 6), 1536, 100, 82, 128, 1.70, 6, 24, 936),
    "l4": _Card((8, 9), 1536, 100, 58, 128, 2.04, 48, 24, 300),
    "l40s": _Card((8, 9), 1536, 100, 142, 128, 2.52, 96, 48, 864),
    "rtx4090": _Card((8, 9), 1536, 100, 128, 128, 2.52, 72, 24, 1008),
    "h100": _Card((9, 0), 2048, 228, 132, 128, 1.98, 50, 80, 3350),
    "h200": _Card((9, 0), 2048, 228, 132, 128, 1.98, 50, 141, 4800),
    "b200": _Card((10, 0), 2048, 228, 148, 128, 1.97, 126, 180, 8000),
    "rtx5090": _Card((12, 0), 1536, 100, 170, 128, 2.41, 96, 32, 1792),
}


def topology(target: str, device_count: int) -> dict[str, str]:
    """Describe one host with these cards, in the words of XLA's CUDA plugin."""
    name = str(target).lower()
    if name not in CARDS:
        raise xlacore.ArgumentError(f"target must be one of {', '.join(CARDS)}, not {target!r}")
    card = CARDS[name]
    major, minor = card.capability
    features = "feature_extension: ACCELERATED_FEATURES" if major >= 9 else ""
    reserved_kib = 1 if major >= 8 else 0  # the driver's share of each block
    figures = {
        "cuda_compute_capability": f"{{ major: {major} minor: {minor} {features} }}",
        "threads_per_warp": 32,
        "threads_per_block_limit": 1024,
        "threads_per_core_limit": card.threads_per_core,
        "block_dim_limit_x": 2**31 - 1,
        "block_dim_limit_y": 2**16 - 1,
        "block_dim_limit_z": 2**16 - 1,
        "registers_per_block_limit": 2**16,
        "registers_per_core_limit": 2**16,
        "shared_memory_per_block": 48 * 2**10,
        "shared_memory_per_block_optin": (card.shared_kib_per_core - reserved_kib) * 2**10,
        "shared_memory_per_core": card.shared_kib_per_core * 2**10,
        "core_count": card.cores,
        "fpus_per_core": card.lanes_per_core,
        "clock_rate_ghz": card.gigahertz,
        "l2_cache_size": card.cache_mib * 2**20,
        "device_memory_size": card.memory_gib * 2**30,
        "memory_bandwidth": card.gigabytes_per_second * 10**9,
    }
    listed = " ".join(f"{field}: {value}" for field, value in figures.items())
    config = f'platform_name: "CUDA" device_description_str: "{name}" gpu_device_info {{{listed}}}'
    return {"target_config": config, "topology": f"1x1x{device_count}"}
