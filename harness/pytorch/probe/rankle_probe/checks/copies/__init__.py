"""The parts of the check `replicas`."""
