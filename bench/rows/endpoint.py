"""Asks a server that speaks OpenAI's chat protocol. This is the only place from which users' texts are sent."""

import os
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from bench.core.console import say
from bench.core.errors import UsageError
from bench.core.keys import key_of
from bench.core.names import slug
from bench.rows.prompted import Examples, Questions, Responses
from bench.rows.replies import Reply, ReplyFile

KEY = "OPENAI_API_KEY"
TRIES, FIRST_PAUSE, LONGEST_PAUSE = 8, 0.5, 600
PASSING = (408, 409, 425, 429)
"""Beside the server's own errors, the statuses after which the same request may succeed."""
ABOUT_THE_TEXT = re.compile(r"content.?(filter|polic|manage)|moderat|safety|context.?(length|size|window)|too long")
TOP_TOKENS = 20
LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Limits:
    """The keys of --set for a server."""

    concurrency: int = field(default=4, metadata={"limits": {"ge": 1, "le": 256}})
    timeout: float = field(default=60, metadata={"limits": {"gt": 0}})
    max_tokens: int = field(default=16, metadata={"limits": {"ge": 1}})


class _TryAgain(Exception):
    def __init__(self, reason: str, after: float | None = None) -> None:
        self.reason, self.after = reason, after


class Endpoint:
    def __init__(self, url: str, name: str, root: Path, limits: Limits) -> None:
        self.url, self.name, self.limits = _checked(url), name, limits
        self.settings = {"revision": key_of(self.url, name), "max_tokens": limits.max_tokens}
        self.replies = ReplyFile(root / "replies" / f"{slug(name)}-{key_of(self.settings)[:16]}.jsonl")
        self._options = {
            "temperature": 0,
            "max_tokens": limits.max_tokens,
            "logprobs": True,
            "top_logprobs": TOP_TOKENS,
        }
        self._not_before, self._stopped = 0.0, threading.Event()

    def still_to_ask(self, questions: Questions, examples: Examples) -> dict[str, list[str]]:
        requests = {key_of(turns): turns for turns in map(questions.turns, examples)}
        return {request: turns for request, turns in requests.items() if request not in self.replies.held}

    def respond(self, questions: Questions, examples: Examples, progress: Callable[[float], None]) -> Responses:
        self._ask_all(self.still_to_ask(questions, examples), progress)
        answers = questions.prompt.answers
        replies = [self.replies.held[key_of(questions.turns(texts))] for texts in examples]
        scores = [reply.log_scores(answers) for reply in replies]
        classes = [
            reply.parsed(answers) if found is None else found.argmax()
            for reply, found in zip(replies, scores, strict=True)
        ]
        return Responses(np.array(classes), None if any(found is None for found in scores) else np.array(scores))

    def _ask_all(self, requests: Mapping[str, Sequence[str]], progress: Callable[[float], None]) -> None:
        """The first goes alone, as it finds out which options the server takes. Replies on their way are awaited."""
        waiting = list(requests.items())
        self._stopped.clear()
        with ThreadPoolExecutor(self.limits.concurrency) as pool:
            try:
                for group in (waiting[:1], waiting[1:]):
                    for done, future in enumerate(as_completed([pool.submit(self._ask, *each) for each in group])):
                        future.result()
                        progress(done / len(waiting))
            finally:
                self._stopped.set()

    def _ask(self, request: str, turns: Sequence[str]) -> None:
        pause = 0.0
        for attempt in range(TRIES):
            while (left := max(pause, self._not_before) - time.monotonic()) > 0 and not self._stopped.wait(left):
                pass
            if self._stopped.is_set():
                return
            try:
                return self.replies.add(request, self._send(turns))
            except _TryAgain as failure:
                reason, pause = failure.reason, time.monotonic() + FIRST_PAUSE * 2**attempt
                if failure.after is not None:
                    if failure.after > LONGEST_PAUSE:
                        reason += f" It asks for a pause of {failure.after:,.0f} seconds."
                        break
                    self._not_before = max(self._not_before, time.monotonic() + failure.after)  # for every thread
            except BaseException:
                self._stopped.set()
                raise
        self._stopped.set()
        raise ConnectionError(f"{self.url} gave no reply: {reason} The replies so far are kept. Repeat the command.")

    def _send(self, turns: Sequence[str]) -> Reply:
        import openai

        messages = [{"role": ("user", "assistant")[place % 2], "content": turn} for place, turn in enumerate(turns)]
        options = self._options
        try:
            response = self._client.chat.completions.with_raw_response.create(
                model=self.name, messages=messages, **options
            )
            return self._reply(response.http_response.json()["choices"][0])
        except openai.APIStatusError as error:
            said = self._without_the_key(" ".join(error.response.text.split()))[:300]
            if error.status_code in PASSING or error.status_code >= 500:
                raise _TryAgain(f"status {error.status_code}, {said}", _pause(error.response.headers)) from None
            if ABOUT_THE_TEXT.search(said.casefold()):
                return Reply(said, "refused")
            if error.status_code in (400, 422) and (fewer := _without(options, said)) is not None:
                self._options = fewer
                return self._send(turns)
            raise UsageError(
                f"{self.url} answered with status {error.status_code}: {said} Check the address, which usually ends "
                f"in /v1, the model's name, and the key in {KEY}."
            ) from None
        except openai.APIConnectionError as error:
            raise _TryAgain(self._without_the_key(f"{error} {error.__cause__ or ''}".strip())) from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise _TryAgain("what it sent is not a whole reply.") from None

    def _reply(self, choice: Mapping[str, Any]) -> Reply:
        message, reason = choice["message"], choice.get("finish_reason")
        if message.get("refusal") or reason == "content_filter":
            return Reply(self._without_the_key(str(message.get("refusal") or "")), "refused")
        text, steps = message.get("content") or "", (choice.get("logprobs") or {}).get("content") or []
        # After a passage of reasoning, the first token that was written is not that of the answer.
        first = next((step for step in steps if re.search(r"\w", step["token"])), None)
        is_of_the_answer = first and re.sub(r"^\W+", "", text).startswith(re.sub(r"^\W+", "", first["token"]))
        top = first.get("top_logprobs") or [] if first and is_of_the_answer and "<think>" not in text else []
        scored = [(str(each["token"]), float(each["logprob"])) for each in top if each["logprob"] is not None]
        return Reply(self._without_the_key(text), "cut" if reason == "length" else "whole", scored)

    @cached_property
    def _client(self) -> Any:
        """It follows no redirect, and reaches this machine through no proxy, so texts go to the named server only."""
        import openai

        say(f"Sending texts to {self.url}.")
        is_local = urlsplit(self.url).hostname in LOOPBACK
        return openai.OpenAI(
            base_url=self.url,
            api_key=os.environ.get(KEY, "").strip() or "none",
            max_retries=0,
            timeout=self.limits.timeout,
            http_client=openai.DefaultHttpxClient(follow_redirects=False, trust_env=not is_local),
        )

    @staticmethod
    def _without_the_key(text: str) -> str:
        """A short key is a stand-in for a server that needs none, and may be a word of an answer."""
        return text.replace(key, "[the key]") if len(key := os.environ.get(KEY, "").strip()) >= 12 else text


def _checked(url: str) -> str:
    if find_spec("openai") is None:
        raise UsageError("--endpoint needs the library openai. Run `pip install 'shortcut-bench[endpoint]'`.")
    with suppress(ValueError):
        parts = urlsplit(url)
        is_plain = not (parts.username or parts.password or parts.query)
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url.rstrip("/").removesuffix("/chat/completions")
    raise UsageError(
        f"--endpoint takes an address such as http://127.0.0.1:8000/v1, with no password and no query. A key belongs "
        f"in the variable {KEY}."
    )


def _without(options: Mapping[str, Any], complaint: str) -> dict[str, Any] | None:
    """The options, less the one that the server objects to. None if it names none."""
    if "max_completion_tokens" in complaint and "max_tokens" in options:
        return {name.replace("max_", "max_completion_"): value for name, value in options.items()}
    if "top_logprobs" in complaint and options.get("top_logprobs") == TOP_TOKENS:
        return {**options, "top_logprobs": 5}
    word = next((word for word in ("logprobs", "temperature") if word in complaint and word in options), None)
    return {name: value for name, value in options.items() if word not in name} if word else None


def _pause(headers: Mapping[str, str]) -> float | None:
    """Retry-After holds seconds, or a date."""
    asked = headers.get("retry-after", "")
    with suppress(ValueError):
        return float(asked)
    with suppress(ValueError):
        return parsedate_to_datetime(asked).timestamp() - time.time()
    return None
