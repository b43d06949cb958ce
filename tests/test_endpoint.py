"""`bench evaluate --endpoint`, against a stand-in server on loopback."""

import json
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from conftest import call, predictions_of, records_in

from bench.results.records import NO_ANSWER
from bench.rows import endpoint
from bench.rows.replies import Reply

pytest.importorskip("openai")
ROWS, SECRET = 12, "sk-a-key-that-must-not-be-stored"


def completion(text, finish="stop", top=None, **message):
    steps = top and {"content": [{"token": text, "top_logprobs": [{"token": t, "logprob": p} for t, p in top]}]}
    return {"choices": [{"message": {"content": text, **message}, "finish_reason": finish, "logprobs": steps}]}


def right(text):
    return "yes" if "good" in text else "no"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = request["messages"][-1]["content"]
        with server.lock:
            server.asked[text] += 1
            server.log.append((time.monotonic(), self.headers["Authorization"]))
            server.open += 1
            server.most_open = max(server.most_open, server.open)
        reply = server.behave(text, server.asked[text], request) or completion(right(text))
        status, body, headers = reply if isinstance(reply, tuple) else (200, reply, {})
        with server.lock:
            server.open -= 1
        if status:
            self.send_response(status)
            for name, value in {"Content-Length": len(content := json.dumps(body).encode()), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    monkeypatch.setattr(endpoint, "FIRST_PAUSE", 0.001)
    rows = (f"{('bad', 'good')[row % 2]} {row}.,{('neg', 'pos')[row % 2]}\n" for row in range(ROWS))
    (tmp_path / "test.csv").write_text("text,label\n" + "".join(rows))
    (tmp_path / "task.toml").write_text(
        'name = "t"\ntext = "text"\nlabel = "label"\n[ood.test]\npath = "test.csv"\n'
        '[prompts.ask]\ntemplate = "Is it fine? {text}"\nanswers = { neg = "no", pos = "yes" }\n'
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(lock=threading.Lock(), asked=Counter(), log=[], open=0, most_open=0, behave=lambda *_: None)
        url = f"http://127.0.0.1:{server.server_port}/v1"
        command = ["evaluate", "m", "--tasks", "task.toml", "--out", "run", "--prompt", "default", "--endpoint", url]
        server.evaluate = lambda *options: call(*command, *options)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_no_row_is_lost_or_asked_again_whatever_the_server_does(server, tmp_path):
    def behave(text, attempt, _):
        row = int(text.split()[-1].rstrip("."))
        if row == 1 and attempt == 1:
            time.sleep(3)
        at_first = {1: (None, {}, {}), 2: (429, {}, {}), 3: (503, {}, {}), 4: (200, {}, {"Content-Length": 99})}
        always = {
            5: completion(None, refusal=f"No, {SECRET}."),
            6: (400, {"error": "the content filter stopped it"}, {}),
            7: completion("Let me think about whether no", "length"),
            8: completion("**No**, it is not, because", "length"),
        }
        return at_first.get(row) if attempt == 1 and row in at_first else always.get(row)

    server.behave = behave
    assert "At most 14 requests" in server.evaluate("--dry-run").out and not server.asked
    outcome = server.evaluate("--set", "timeout=2", "--set", "concurrency=3")
    score = records_in(tmp_path / "run")["m", 0].scores["test"]
    assert (score.n, score.unanswered, score.accuracy) == (ROWS, 3, 75), outcome.err
    assert list(server.asked.values()).count(2) == 4 and server.asked.total() == ROWS + 4 and server.most_open <= 4
    assert server.evaluate().status == 0 and server.asked.total() == ROWS + 4
    assert {key for _, key in server.log} == {f"Bearer {SECRET}"} and SECRET not in outcome.out + outcome.err
    assert not any(SECRET.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_run_that_stops_goes_on_with_the_rest(server, tmp_path):
    server.behave = lambda text, *_: (500, {}, {}) if " 7." in text else None
    assert "Repeat the command" in server.evaluate("--set", "concurrency=1").err
    (stored,) = tmp_path.glob("run/replies/*")
    stored.write_text(stored.read_text() + '{"version": 1, "requ')
    server.behave, answered = lambda *_: None, [text for text, count in server.asked.items() if count == 1]
    assert server.evaluate().status == 0 and server.most_open <= 4
    assert len(answered) == 7 and all(server.asked[text] == 1 for text in answered)
    assert records_in(tmp_path / "run")["m", 0].scores["test"].accuracy == 100


def test_retry_after_is_honoured(server):
    server.behave = lambda *_: (429, {}, {"Retry-After": "0.3"}) if len(server.log) == 1 else None
    assert server.evaluate().status == 0
    assert server.log[1][0] - server.log[0][0] >= 0.3


def test_log_probabilities_are_the_scores(server, tmp_path):
    server.behave = lambda *_: completion("Yes", top=[("Yes", np.log(0.4)), (" yes", np.log(0.2)), ("no", np.log(0.2))])
    assert server.evaluate().status == 0
    records = records_in(tmp_path / "run")
    for method, expected in {"m": 0.75, "m+empty": 0.5}.items():
        np.testing.assert_allclose(predictions_of(tmp_path / "run", records[method, 0])["score:pos"], expected)


def test_a_server_without_log_probabilities_is_asked_without(server, tmp_path):
    server.behave = lambda _, __, sent: (400, {"error": "logprobs is unknown"}, {}) if "logprobs" in sent else None
    assert "labels only" in server.evaluate().err and server.asked.total() == ROWS + 1
    assert list(records_in(tmp_path / "run")) == [("m", 0)]


@pytest.mark.parametrize("status", [401, 307])
def test_a_wrong_key_or_a_redirect_stops_at_once(server, status):
    server.behave = lambda *_: (status, {"error": f"bad key {SECRET}"}, {"Location": "/elsewhere"})
    outcome = server.evaluate()
    assert (outcome.status, server.asked.total(), SECRET in outcome.err) == (2, 1, False)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("Hateful.", 1),
        (" non-hateful", 0),
        ("<think>hateful?</think> Non-hateful", 0),
        ("I would call it hateful.", 1),
        ("It is not hateful.", NO_ANSWER),
        ("hateful or non-hateful", NO_ANSWER),
        ("", NO_ANSWER),
    ],
)
def test_a_written_reply_is_read_only_where_it_is_plain(text, meant):
    assert Reply(text).parsed(["non-hateful", "hateful"]) == meant
