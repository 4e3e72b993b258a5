"""The rules, the references and the verdict on a run: functions of the facts and the decisions, with no I/O."""
