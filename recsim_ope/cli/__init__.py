"""The `recsim-ope` command. Only a command's real work loads TensorFlow."""
