"""Shipped gin files. This makes the folder importable as recsim_ope.configs."""
