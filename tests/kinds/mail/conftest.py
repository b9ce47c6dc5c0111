import pytest
from site_mail import site_mail

import stockade


@pytest.fixture(scope="session")
def site():
    """One site's spam and ham, to train on."""
    return site_mail(300, spam=True, seed=0), site_mail(700, spam=False, seed=1)


@pytest.fixture(scope="session")
def later():
    """More of the same, to test on."""
    return site_mail(200, spam=True, seed=2), site_mail(600, spam=False, seed=3)


@pytest.fixture(scope="session")
def tiered(site):
    return stockade.train(malicious=site[0], benign=site[1], n_jobs=1)


@pytest.fixture(scope="session")
def capped(site):
    return stockade.train(malicious=site[0], benign=site[1], model="capped", n_jobs=1)
