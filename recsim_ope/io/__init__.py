"""Files to Arrow tables, and safe writing. Knows nothing of episodes."""
