"""The rules, the life of an alarm, the references, and the verdict on a run."""
