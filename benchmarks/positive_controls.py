"""Runs each debiasing method where its own premise holds, and writes the verdicts that the methods' reference shows.

The settings were found on the data of seeds 0 and 1, and are judged on that of another seed.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import pandas as pd

from bench import api
from bench.results.verdicts import LOOKS
from benchmarks.premises import Premise

TABLE = Path(__file__).with_suffix(".csv")
DATA_SEED = 2
TWO_EXPERTS = ":ell=0:experts=2:lambda=1"
PREMISES = {
    "drowned": Premise(
        "a loud cue keeps plain training from learning the signal", cue=0.97, signal=0.9, vocabulary=100, cue_words=6
    ),
    "leaning": Premise("plain training learns the signal, and also leans on a cue in the second text"),
    "overlap": Premise("word overlap is the cue", form="overlap"),
    "sometimes": Premise("70% of the rows have the cue, which is always right", 1, 0.9, cue_words=6, form="sometimes"),
    "forgotten": Premise("rows that contradict the cue are learned late or never", 0.97, vocabulary=10, cue_words=2),
    "last_layer": Premise(
        "the encoder holds the signal, and the last layer prefers the cue",
        cue=0.97,
        vocabulary=5,
        rows=8000,
        settings=("epochs=2",),
    ),
    "pretrained": Premise(
        "the model knew the signal before it was fine-tuned on the cue",
        cue=0.95,
        cue_words=3,
        has_a_backbone=True,
        settings=("head=pretrained",),
    ),
    "rare_class": Premise("one class has 5% of train, and half of the test set", 0.5, rows=4000, first_class=0.95),
    "by_context": Premise(
        "a context word says which of two features decides, and out of distribution names the wrong one",
        signal=1,
        vocabulary=10,
        cue_words=2,
        form="by context",
        rows=3000,
        settings=("epochs=6",),
    ),
}
METHODS = {
    "drowned": [
        *("poe", "poe_ce", "poe_weak", "bias_experts", "debiased_focal", "interpoll", "learned_mixin", "reweight"),
        *("jtt", "xrm", "irm:lambda=1", "vrex:lambda=1", "risk", "cvar_dro", "focal:gamma=4"),
        *("spectral_decoupling:lambda=1", "lff:q=0.4"),
    ],
    "leaning": ["poe_partial", "subg", "rwg", "lisa", "groupdro_true", "augment"],
    "overlap": ["poe_overlap", "te_model", "tie"],
    "sometimes": [
        *(f"{name}:alpha=1:bias_model=partial" for name in ("confreg", "confreg_last")),
        "blind:gamma=1",
    ],
    "forgotten": ["forgettables:lr_scale=0.5"],
    "last_layer": ["afr:gamma=4:lambda=0.1", "dfr_true:c=1", "self_disagreement"],
    "pretrained": ["wise_ft", "nfl_cp", "nfl_co:lambda=30"],
    "rare_class": ["erm_balanced", "groupdro_label", "dfr", "reweight_crt", "logit_adjusted"],
    "by_context": [
        *(f"mos_{rule}{TWO_EXPERTS}" for rule in ("uniform", "argmin", "adaptive")),
        *(f"{name}_{rule}" for name in ("linear_moe", "hme") for rule in ("uniform", "argmin")),
        *("eiil", "bai"),
    ],
}
WITHOUT_A_CONTROL = {
    "erm": "it is the baseline",
    "augment_copies": "it is a control itself",
    **dict.fromkeys(("swa", "ensemble", "token_dropout"), "it models no shortcut"),
    **dict.fromkeys(("mos", "linear_moe", "hme"), "it is the model that its post-hoc rules correct"),
}
WHY_NOT = {
    **dict.fromkeys(METHODS["rare_class"], "It repairs the labels' shares, and so does its placebo."),
    **dict.fromkeys(("eiil", "bai"), "No bug was found. Its gain is about what its placebo gains."),
    **dict.fromkeys(
        (f"{name}_{rule}" for name in ("linear_moe", "hme") for rule in ("uniform", "argmin")),
        "No bug was found. Nothing in its loss makes the experts take different features.",
    ),
    "mos_adaptive": "No bug was found. It keeps the accuracy on dev that the other two rules give up for their gain.",
    "afr": "A weaker `gamma` gained nothing, and this one leaves some seeds at chance on dev.",
    "self_disagreement": "No bug was found, and no other `n` or `lr_scale` that was tried did better.",
    "blind": "No bug was found. It gives the scores of `erm` here.",
    "forgettables": "A seed falls to chance on dev, as the rows that it fine-tunes on contradict the cue.",
    "lff": "No bug was found. At the default `q` it gains far more, but a seed falls to chance on dev.",
    **dict.fromkeys(
        ("mos_uniform", "mos_argmin"),
        "Both intervals lie above 0, but not after the correction for the nine methods of its setting.",
    ),
}
COLUMNS = ["method", "premise", "seeds", "verdict", "gain", "net_gain"]


def judged(name: str, folder: Path) -> pd.DataFrame:
    """A method that is unresolved for lack of seeds gets more, as it would under a budget."""
    options, open_rows = PREMISES[name].options(folder, name, DATA_SEED), METHODS[name]
    for seeds in LOOKS[1:]:
        if open_rows:
            api.run(methods=["erm", *open_rows], seeds=seeds, out=folder / "run", **options)
        verdicts = api.report(folder / "run", section="verdicts", baseline="erm").set_index("method")
        verdicts = verdicts.loc[METHODS[name]]
        open_rows = verdicts.index[verdicts["next_seeds"].notna()].tolist()
    return verdicts.assign(premise=name, seeds=verdicts["placebo_seeds"]).reset_index()[COLUMNS]


def main() -> int:
    """Fails if a method that the table shows to help no longer does."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.positive_controls", description=__doc__)
    parser.add_argument("--premises", nargs="+", choices=PREMISES, default=list(PREMISES))
    parser.add_argument("--out", type=Path, help="keep the runs here, so that a repeat goes on")
    options, lost = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.premises:
            found = judged(name, (options.out or Path(scratch)) / name)
            print(found.round(1).to_string(index=False), flush=True)
            before = pd.read_csv(TABLE) if TABLE.exists() else found.head(0)
            helped = set(before["method"][before["verdict"] == "helps"])
            lost += [method for method in found["method"][found["verdict"] != "helps"] if method in helped]
            table = pd.concat([before[before["premise"] != name], found]).sort_values(["premise", "method"])
            table.round(1).to_csv(TABLE, index=False)
    if lost:
        print(f"These no longer help where their premise holds: {', '.join(lost)}.", file=sys.stderr)
    return int(bool(lost))


if __name__ == "__main__":
    sys.exit(main())
