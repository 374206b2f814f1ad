"""Workers that share out the files of a stream."""
