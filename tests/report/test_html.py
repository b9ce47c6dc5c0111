import json
import shutil

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from matplotlib import pyplot
from playwright.sync_api import sync_playwright
from samples import traffic
from scipy.stats import binomtest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from stockade import audit
from stockade.report.plots import wilson_interval

HOSTILE = '<img src=x onerror="document.title=1"></td><script>document.title=1</script>' + "w" * 90


@pytest.fixture(scope="module")
def result():
    X = traffic(0).rename(columns={"protocol": HOSTILE}).replace("tcp", "<b>tcp</b>")
    y = X.pop("class")
    encoder = make_column_transformer((OneHotEncoder(), [HOSTILE]), remainder="passthrough")
    return audit(
        make_pipeline(encoder, RandomForestClassifier(9, random_state=0)).fit(X[:300], y[:300]), X[300:], y[300:]
    )


@pytest.mark.parametrize("width", [1280, 360])
def test_the_report_in_a_browser(result, tmp_path, width):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed, so the report was not opened in a browser")
    result.write_report(tmp_path / "report.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page, requests = browser.new_page(viewport={"width": width, "height": 800}), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        page.click("summary")
        assert page.inner_text("h1") == result.to_dict()["answer"]
        assert len(page.query_selector_all("h2")) == 6
        assert HOSTILE in page.inner_text("body")
        assert not page.query_selector_all("script, b")
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True, True]
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert [url for url in requests if not url.startswith("data:")] == [page.url]


def test_one_record_gives_text_json_notebook_and_plots(result):
    record = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert record["answer"] in repr(result)
    assert record["answer"] in result._repr_html_()
    assert "<script" not in result._repr_html_()
    budgets, shares = result.plot_detection().lines[0].get_data()
    assert shares.tolist() == [(result.hardness > budget).mean() for budget in budgets]
    assert result.plot_roc().lines[0].get_ydata().tolist() == record["roc"]["detection_rate"]
    pyplot.close("all")


def test_the_report_says_what_was_audited_and_what_to_do(tmp_path):
    X = traffic(0).drop(columns="protocol")
    malicious = X.pop("class") == "malicious"
    labels = np.where(malicious, np.where(X["signed"], "smurf", "<b>worm</b>"), "normal")
    model = LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1).fit(X, malicious)
    found = audit(model, X, labels, threshold=0.45, baseline=model, report=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert f"{found.date:%Y-%m-%d}" in page
    assert "LGBMClassifier(n_estimators=5" in page
    assert ">0.45<" in page
    assert f'<td>smurf</td><td class="short">{(labels == "smurf").sum()}</td>' in page
    assert "<b>" not in page
    assert "Against the baseline" in page
    assert "stockade.harden(model" in page


@pytest.mark.parametrize("caught", [0, 7, 40])
def test_intervals(caught):
    assert wilson_interval(caught / 40, 40) == pytest.approx(
        tuple(binomtest(caught, 40).proportion_ci(method="wilson")), abs=1e-6
    )
