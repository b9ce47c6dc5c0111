"""Dask dataframes and Parquet parts on a real local cluster. Here a few thousand cells count as a large table."""

import os
import signal

import dask.dataframe
import lightgbm
import numpy as np
import pytest
from distributed import Client, LocalCluster
from samples import traffic
from sklearn.metrics import roc_auc_score

import stockade
from stockade import StockadeError
from stockade.core.notes import Audience, speaking_to
from stockade.formats.table import table as tables
from stockade.kinds.table import distributed

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FRAME = traffic(0, 4000).sort_values("class", ignore_index=True)  # so that most partitions hold one class
NEW = traffic(1, 2000)


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def local():
    return stockade.train(FRAME, label="class", n_jobs=1)


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(tables, "LARGE_CELLS", 10_000)
    monkeypatch.setattr(distributed, "SAMPLE_CELLS", 6000)
    monkeypatch.setattr(distributed, "LEAST_OF_A_LABEL", 100)


def partitioned(frame=FRAME):
    return dask.dataframe.from_pandas(frame, npartitions=4)


def test_trees_that_grow_on_the_workers_are_as_good(client, local, large, tmp_path):
    partitioned().to_parquet(tmp_path / "parts", write_index=False)
    remote = stockade.train(tmp_path / "parts", label="class", scheduler=client, n_jobs=1)
    areas = [roc_auc_score(NEW["class"], model.decision_function(NEW)) for model in (local, remote)]
    assert areas[1] > areas[0] - 0.01
    assert (remote.predict(NEW)[NEW["class"] == "benign"] != "benign").mean() < 0.035  # set on 480 rows
    assert remote.trained_on == "4,000 rows"
    assert len(remote.training_fingerprints) < 1000
    np.testing.assert_array_equal(remote.recipe.columns.upper, local.recipe.columns.upper)


@pytest.mark.parametrize("on_cluster", [True, False])
def test_a_scan_of_partitions_gives_the_frames_scores(client, local, on_cluster):
    rows = partitioned(NEW.assign(number=NEW.index))
    verdicts = list(stockade.scan(local, rows[rows["number"] >= 500], scheduler=client if on_cluster else None))
    assert [verdict.score for verdict in verdicts] == local.decision_function(NEW[500:]).tolist()
    assert verdicts[501].source == "partition 2:2"


def test_hardening_draws_a_sample_and_loses_no_flag(client, large):
    X = FRAME.drop(columns=["class", "protocol"])
    y = FRAME["class"] == "malicious"
    model = lightgbm.LGBMClassifier(n_estimators=20, n_jobs=1, verbose=-1).fit(X, y)
    detector = stockade.harden(model, partitioned(X), partitioned(y), extra_fpr=0.01, scheduler=client, n_jobs=1)
    assert (detector.decision_function(X) > 0)[model.predict(X)].all()
    assert len(detector.training_fingerprints) < 1500


def test_a_lost_worker_fails_the_fit_and_leaves_the_earlier_model(client, large, tmp_path):
    class Saboteur(Audience):
        def status(self, text):
            if text.startswith("Growing"):
                client.run(kill_when_training, workers=[min(client.nthreads())])

    def kill_when_training():
        lightgbm.LGBMRegressor.fit = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)

    (tmp_path / "model").write_text("earlier")
    with speaking_to(Saboteur()), pytest.raises(StockadeError, match="was lost during the fit"):
        stockade.train(partitioned(), label="class", scheduler=client, output=tmp_path / "model", n_jobs=1)
    assert (tmp_path / "model").read_text() == "earlier"
