"""The named rules that choose among trials. Each reads a measurement that training takes on ID dev."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rule:
    measure: str
    words: str
    reads_groups: bool = False


RULES: dict[str, Rule | None] = {
    "declared": None,  # each method's own, which is accuracy unless it says otherwise
    "accuracy": Rule("accuracy", "ID dev accuracy"),
    "worst_class": Rule("worst_class_accuracy", "ID dev worst-class accuracy"),
    "worst_group": Rule("worst_group_accuracy", "ID dev worst-group accuracy", reads_groups=True),
}
