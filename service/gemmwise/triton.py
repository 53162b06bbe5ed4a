"""Let `triton.autotune` time only the few configs that the model expects to win.

@triton.autotune(configs, key=["M", "N", "K"], prune_configs_by=gemmwise.triton.pruner())
"""

from gemmwise.integrations.triton.api import flush, pruner

__all__ = ["flush", "pruner"]
