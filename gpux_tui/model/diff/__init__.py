"""How two graphs differ: what was added, removed, fused and changed."""
