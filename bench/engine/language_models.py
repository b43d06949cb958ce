"""The log-probability that a language model gives to each answer after a prompt. A prompt is run once for them all."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from inspect import signature
from itertools import groupby
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from bench.core.errors import UsageError
from bench.engine.backbones import Backbone, is_decoder, read_config
from bench.engine.checking import check_length, explaining, fetch, longest_input
from bench.engine.classifier import Progress, finite
from bench.engine.outside import LONGEST

Ids = list[int]
Turns = Sequence[str]
"""Questions and their answers in turn, and last the question that is open."""
TOKENS_PER_BATCH = {"cpu": 2048, "cuda": 16_384}
TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class LanguageModel:
    model: Any
    tokenizer: Any
    max_length: int
    shares_work: bool = True
    """Whether rows share batches and their common opening, and answers share their prompt."""

    @classmethod
    def open(cls, backbone: Backbone, max_length: int | None, device: str = "cpu") -> Self:
        config = read_config(backbone)
        is_classifier = any(kind.endswith("Classification") for kind in config.get("architectures") or ())
        if is_classifier or not (config.get("is_encoder_decoder") or is_decoder(config)):
            raise UsageError(f"{backbone.name!r} is no model that writes text, so it takes no --prompt. Leave it out.")
        with explaining(backbone):
            loader = AutoModelForSeq2SeqLM if config.get("is_encoder_decoder") else AutoModelForCausalLM
            model, tokenizer = fetch(backbone, loader, as_saved=True, may_lack="")
            check_length(backbone, max_length or 0, limit := longest_input(model, tokenizer))
            return cls(model.to(device).eval(), tokenizer, max_length or min(limit, LONGEST))

    @property
    def control_tokens(self) -> list[str]:
        added = self.tokenizer.added_tokens_decoder.values()
        return [token.content for token in added if token.special and len(token.content) > 1]

    def written_out(self, turns: Turns) -> str:
        if not self.tokenizer.chat_template:
            asked = [
                f"{question}{_gap(question)}{answer}" for question, answer in zip(turns[::2], turns[1::2], strict=False)
            ]
            return "\n\n".join([*asked, turns[-1]])
        messages = [{"role": ("user", "assistant")[place % 2], "content": turn} for place, turn in enumerate(turns)]
        # A template may print today's date, or open a passage of reasoning.
        fixed = {"enable_thinking": False, "date_string": "1 Jan 2025"}
        return str(self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, **fixed))

    def encode(self, prompts: Sequence[str]) -> list[Ids]:
        """A chat template writes its own marks. A decoder must not read an end token before its answer."""
        if self.tokenizer.chat_template or self.model.config.is_encoder_decoder:
            return list(self.tokenizer(list(prompts), add_special_tokens=not self.tokenizer.chat_template)["input_ids"])
        opening = self._opening(self.tokenizer("a")["input_ids"])
        return [opening + ids for ids in self.tokenizer(list(prompts), add_special_tokens=False)["input_ids"]]

    def answer_tokens(self, prompt: str, answers: Sequence[str]) -> list[Ids]:
        """As they are split after this prompt. Where one answer begins another, each is followed by the end token."""
        if self.model.config.is_encoder_decoder:
            plain = self.tokenizer(list(answers), add_special_tokens=False)["input_ids"]
            found = [self._opening(self.tokenizer("a")["input_ids"]) + ids for ids in plain]
        else:
            gap = "" if prompt.endswith(tuple(self.control_tokens)) else _gap(prompt)
            alone, *whole = self.encode([prompt, *(prompt + gap + answer for answer in answers)])
            apart = self.tokenizer([gap + answer for answer in answers], add_special_tokens=False)["input_ids"]
            found = [ids[len(alone) :] for ids in whole] if all(ids[: len(alone)] == alone for ids in whole) else apart
        if len(set(map(tuple, found))) < len(found) or not all(found):
            raise UsageError(f"this model's tokenizer cannot tell the answers {', '.join(answers)} apart. Reword them.")
        if any(ids == other[: len(ids)] for ids in found for other in found if other is not ids):
            return [[*ids, self.tokenizer.eos_token_id] for ids in found]
        return found

    def log_probabilities(
        self, prompts: Sequence[Ids], answers: Sequence[Ids], progress: Progress = lambda share: None
    ) -> NDArray[np.float64]:
        """[prompt, answer]"""
        if not all(prompts):
            raise UsageError("a prompt is empty for a row with no text. Give the template some words of its own.")
        scores, done = torch.empty(len(prompts), len(answers)), 0
        with torch.inference_mode():
            way = self if self._agrees_with_one_row(prompts, answers) else replace(self, shares_work=False)
            for rows, found in way._batches(prompts, answers):
                scores[rows] = found.cpu()
                progress((done := done + len(rows)) / len(prompts))
        return finite({"scores": scores})["scores"].double().numpy()

    def _opening(self, marked: Ids) -> Ids:
        return marked[: marked.index(self.tokenizer("a", add_special_tokens=False)["input_ids"][0])]

    def _agrees_with_one_row(self, prompts: Sequence[Ids], answers: Sequence[Ids]) -> bool:
        """Caches differ between families. The first row is there twice, so that it shares a batch."""
        shortest = sorted(prompts, key=len)[:2]
        try:
            _, found = next(self._batches([shortest[0], *shortest], answers))
        except (AttributeError, TypeError, NotImplementedError, IndexError, RuntimeError):
            return False
        return bool(torch.allclose(found[1], self._one_row(shortest[0], answers), atol=TOLERANCE))

    def _batches(self, prompts: Sequence[Ids], answers: Sequence[Ids]) -> Iterator[tuple[list[int], Tensor]]:
        """Only prompts of one length share a batch, so nothing is computed on padding."""
        if not self.shares_work:
            yield from (([row], self._one_row(prompt, answers)[None]) for row, prompt in enumerate(prompts))
            return
        lengths, shared, cache = list(map(len, prompts)), 0, None
        if not self.model.config.is_encoder_decoder:
            differing = (
                place for place, pair in enumerate(zip(min(prompts), max(prompts), strict=False)) if len(set(pair)) > 1
            )
            shared = min(next(differing, min(lengths)), min(lengths) - 1)
            cache = self._step(self._tensor([prompts[0][:shared]]), None, last=1)[1] if shared else None
        for length, alike in groupby(np.argsort(lengths, kind="stable").tolist(), lengths.__getitem__):
            places, size = list(alike), max(TOKENS_PER_BATCH[self.model.device.type] // length, 1)
            for rows in (places[start : start + size] for start in range(0, len(places), size)):
                inputs = self._tensor([prompts[row][shared:] for row in rows])
                if self.model.config.is_encoder_decoder:
                    yield rows, self._decoded(inputs, answers)
                else:
                    yield rows, self._continued(inputs, cache, answers)

    def _step(self, inputs: Tensor, cache: Any, last: int) -> tuple[Tensor, Any]:
        """The logits at the last positions, and the cache, whose name differs between releases of transformers."""
        taken = signature(self.model.forward).parameters
        name = "cache" if "cache" in taken else "past_key_values"
        options = {name: cache} | ({"logits_to_keep": last} if "logits_to_keep" in taken else {})
        outputs = self.model(input_ids=inputs, use_cache=True, **options)
        return outputs.logits[:, -last:], getattr(outputs, name)

    def _continued(self, inputs: Tensor, opening: Any, answers: Sequence[Ids]) -> Tensor:
        if (cache := copy.deepcopy(opening)) is not None:
            cache.batch_repeat_interleave(len(inputs))
        logits, cache = self._step(inputs, cache, last=1)
        scores: Tensor = logits[:, 0].log_softmax(-1)[:, [answer[0] for answer in answers]]
        for place, answer in enumerate(answers):
            if len(answer) > 1:
                logits, _ = self._step(self._tensor([answer[:-1]] * len(inputs)), copy.deepcopy(cache), len(answer) - 1)
                scores[:, place] += _sum_at(logits, answer[1:])
        return scores

    def _decoded(self, inputs: Tensor, answers: Sequence[Ids]) -> Tensor:
        """Answers that differ in their last token only share a pass of the decoder."""
        encoded, logits = self.model.get_encoder()(input_ids=inputs), dict[tuple[int, ...], Tensor]()
        for answer in sorted(answers, key=len, reverse=True):
            if (start := tuple(answer[:-1])) not in logits:
                labels = self._tensor([answer] * len(inputs))
                found = self.model(encoder_outputs=encoded, labels=labels, use_cache=False).logits
                logits |= {start[:end]: found[:, : end + 1] for end in range(len(answer))}
        return torch.stack([_sum_at(logits[tuple(answer[:-1])], answer) for answer in answers], dim=1)

    def _one_row(self, prompt: Ids, answers: Sequence[Ids]) -> Tensor:
        def logits(answer: Ids) -> Any:
            if self.model.config.is_encoder_decoder:
                return self.model(input_ids=self._tensor([prompt]), labels=self._tensor([answer])).logits
            return self.model(input_ids=self._tensor([prompt + answer[:-1]])).logits[:, -len(answer) :]

        return torch.cat([_sum_at(logits(answer), answer) for answer in answers])

    def _tensor(self, rows: Sequence[Ids]) -> Tensor:
        return torch.tensor(rows, device=self.model.device)


def _gap(before: str) -> str:
    return "" if before[-1:].isspace() else " "


def _sum_at(logits: Tensor, tokens: Ids) -> Tensor:
    """From [row, position, token] to each row's log-probability of these tokens."""
    return logits.log_softmax(-1)[:, list(range(len(tokens))), tokens].sum(1)
