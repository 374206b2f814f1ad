"""The adapter to RecSim's environments and runner."""
