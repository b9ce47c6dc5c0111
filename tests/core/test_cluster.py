"""A real local Dask cluster of separate processes, and checkpoints."""

import os
import signal
import threading

import numpy as np
import pytest
from distributed import Client, LocalCluster
from samples import mbox, traffic, words
from sklearn.ensemble import RandomForestClassifier

import stockade
from stockade import ARECClassifier, StockadeError
from stockade.auditing import run as auditing
from stockade.core.parallel.processes import map_batches
from stockade.core.progress import listening
from stockade.models.tiers import folds


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


def tasks_run(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_the_search_equals_the_local_one_even_when_a_worker_is_killed(client):
    X, y = words(0, 300, 14)
    local, before = ARECClassifier(search="exact", random_state=0).fit(X, y), client.run(os.getpid)
    killed = threading.Event()

    def kill_one_midway(task, done, total):
        if done > total / 2 and not killed.is_set():
            killed.set()
            os.kill(next(iter(before.values())), signal.SIGKILL)

    with stockade.cluster(client), listening(kill_one_midway):
        remote = ARECClassifier(search="exact", random_state=0).fit(X, y)
    client.wait_for_workers(2)
    assert killed.is_set()
    assert tasks_run(client) > 20
    assert remote.feature_order_.tolist() == local.feature_order_.tolist()


def test_the_tiered_model_equals_the_local_one(client):
    X, y = words(0, 400, 14)
    local = stockade.TieredClassifier(random_state=0).fit(X, y)
    before = tasks_run(client)
    with stockade.cluster(client):
        remote = stockade.TieredClassifier(random_state=0).fit(X, y)
    assert tasks_run(client) > before + 12
    np.testing.assert_array_equal(remote.decision_function(X), local.decision_function(X))


def texts_table():
    rows = traffic(0)[:150]
    random = np.random.default_rng(0)
    wordings = [["see", "you", "at", "lunch", "now", "free"], ["claim", "your", "prize", "now", "free", "at"]]
    is_first = rows["class"] == rows["class"].iloc[0]
    return rows.assign(message=[" ".join(random.choice(wordings[side], 7)) for side in is_first])


@pytest.mark.parametrize("kind", ["texts", "mail"])
def test_train_sends_every_fold_to_the_cluster_and_saves_the_same_model(client, cli, mail, tmp_path, monkeypatch, kind):
    texts_table().to_csv("table.csv", index=False)
    (tmp_path / "spam").write_bytes(mbox(mail[0]))
    (tmp_path / "ham").write_bytes(mbox(mail[1]))
    data = {"texts": ("table.csv", "--label", "class"), "mail": ("--malicious", "spam", "--benign", "ham")}[kind]
    assert cli("train", *data, "--holdout", 0, "-o", "local")[0] == 0

    sent = []

    def sending(fit, shared, jobs):
        sent.append(len(jobs))
        return map_batches(fit, shared, jobs)

    monkeypatch.setattr(folds, "map_batches", sending)
    before = tasks_run(client)
    assert cli("train", *data, "--holdout", 0, "-o", "remote", "--scheduler", client.scheduler.address)[0] == 0
    assert len(sent) >= 3  # every kind of model, and the search for wrong labels
    assert tasks_run(client) >= before + sum(sent) >= before + 15
    scanned = ["table.csv"] if kind == "texts" else ["spam", "ham"]
    assert cli("scan", "remote", *scanned, "--json")[:2] == cli("scan", "local", *scanned, "--json")[:2]


def test_audits_and_comparisons_equal_the_local_ones(client, monkeypatch):
    monkeypatch.setattr(auditing, "BLOCK_CELLS", 1)
    X, y = words(1, 400, 30)
    forest = RandomForestClassifier(5, random_state=0).fit(X[:200], y[:200])

    def figures():
        comparison = stockade.compare(traffic(0), label="class", models=["svm", "hardened"], n_splits=2)
        return stockade.audit(forest, X[200:], y[200:], time_limit=0).to_dict(), comparison.figure(
            "hardened", "mean_over_detected"
        ).tolist()

    local, before = figures(), tasks_run(client)
    with stockade.cluster(client):
        assert figures() == local
    assert tasks_run(client) >= before + 7


def test_scans_through_the_scheduler_option(client, cli, mail, mail_model, tmp_path):
    (tmp_path / "box").write_bytes(mbox(mail[0] + mail[1]))
    traffic(0).to_csv("table.csv", index=False)
    cli("train", "table.csv", "--label", "class", "-o", "model")
    for arguments in (
        ("scan", mail_model, "box"),
        ("scan", "model", "table.csv"),
        ("audit", mail_model, "--malicious", "box"),
    ):
        before = tasks_run(client)
        assert cli(*arguments, "--scheduler", client.scheduler.address)[:2] == cli(*arguments)[:2]
        assert tasks_run(client) > before


@pytest.mark.parametrize("settings", [{}, {"search": "exact", "kernel": "rbf"}, {"direction": "backward"}])
def test_an_interrupted_search_resumes_where_it_stopped(tmp_path, settings):
    X, y = words(2, 300, 20)
    model, seen = ARECClassifier(checkpoint=tmp_path / "search", random_state=0, **settings), []

    def interrupt(task, done, total):
        if task == "Choosing features":
            seen.append(done)
            if len(seen) == 6:
                raise KeyboardInterrupt

    with listening(interrupt), pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    for other, rows in ((ARECClassifier(**model.get_params() | {"C": 3}), 300), (model, 299)):
        with pytest.raises(StockadeError, match="other data or settings"):
            other.fit(X[:rows], y[:rows])
    with listening(interrupt):
        model.fit(X, y)
    assert seen[6] == seen[5] > 0
    np.testing.assert_array_equal(
        model.decision_function(X), ARECClassifier(random_state=0, **settings).fit(X, y).decision_function(X)
    )
    assert not (tmp_path / "search").exists()
