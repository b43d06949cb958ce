"""A server's replies: how a run folder keeps them, and which class each one means."""

import json
import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
from scipy import special

from bench.core.errors import ResultsError
from bench.results.records import NO_ANSWER
from bench.results.scoring import Floats

REPLIES_FORMAT = 1
NEGATION = re.compile(r"(\bnot|n't|\bnever|\bnon)\W+(\w+\W+)?$")
LEAST_PREFIX = 2


@dataclass(frozen=True)
class Reply:
    text: str
    ending: str = "whole"
    """Or `cut` by the limit on tokens, or `refused`."""
    first_word: Sequence[tuple[str, float]] = ()
    """The likeliest tokens, with their log-probabilities, at the first place where it wrote a letter or a digit."""

    def log_scores(self, answers: Sequence[str]) -> Floats | None:
        """None unless the first token tells the answers apart. One that is not listed gets the least listed score."""
        folded = [answer.casefold() for answer in answers]
        if len({answer.split()[0] for answer in folded}) < len(folded):
            return None
        listed: list[list[float]] = [[] for _ in answers]
        for token, score in ((token.strip().casefold(), score) for token, score in self.first_word):
            whole = [place for place, answer in enumerate(folded) if answer.split()[0] == token]
            begun = [place for place, answer in enumerate(folded) if answer.startswith(token)]
            if len(meant := whole or (begun if len(token) >= LEAST_PREFIX else [])) == 1:
                listed[meant[0]].append(score)
            elif meant and score == max(score for _, score in self.first_word):
                return None
        if not any(listed) or len(self.first_word) < 2:
            return None
        least = min(score for _, score in self.first_word)
        return np.array([special.logsumexp(scores) if scores else least - 1e-3 for scores in listed])

    def parsed(self, answers: Sequence[str]) -> int:
        """The answer that it opens with, or else the only one that it names and does not deny."""
        text = " ".join(self.text.rpartition("</think>")[2].casefold().split())
        places = {" ".join(answer.casefold().split()): place for place, answer in enumerate(answers)}
        choices = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
        if self.ending == "refused" or not (named := list(re.finditer(rf"(?<!\w)(?:{choices})(?!\w)", text))):
            return NO_ANSWER
        first, after = named[0], text[named[0].end() :]
        if self.ending == "cut" and sum(answer.startswith(text[first.start() :]) for answer in places) > 1:
            return NO_ANSWER
        if not re.search(r"\w", text[: first.start()]) and not re.match(r"\s*(or\b|/)", after):
            return places[first[0]]
        is_plain = len({each[0] for each in named}) == 1 and not NEGATION.search(text[: first.start()])
        return places[first[0]] if is_plain and self.ending == "whole" else NO_ANSWER


@dataclass(eq=False)
class ReplyFile:
    """One line for each reply, written as it arrives, so that an interruption loses none."""

    path: Path
    held: dict[str, Reply] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        for line in self.path.read_bytes().splitlines() if self.path.exists() else ():
            version = 0
            with suppress(ValueError, LookupError, TypeError):  # a line that a crash cut is asked for again
                stored = json.loads(line)
                if (version := stored["version"]) == REPLIES_FORMAT:
                    self.held[stored["request"]] = Reply(**stored["reply"])
            if isinstance(version, int) and version > REPLIES_FORMAT:
                raise ResultsError(f"{self.path} is from a newer release. Upgrade shortcut-bench.")

    def add(self, request: str, reply: Reply) -> None:
        line = json.dumps({"version": REPLIES_FORMAT, "request": request, "reply": asdict(reply)})
        with self._lock:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a+b") as file:
                file.seek(max(file.tell() - 1, 0))
                file.write((b"" if file.read() in (b"", b"\n") else b"\n") + line.encode() + b"\n")
            self.held[request] = reply
