import logging

import pytest


@pytest.fixture(autouse=True)
def own_caches(tmp_path_factory, monkeypatch):
    """Each test starts with no data set on the machine, and with downloads off."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("CIFAR10_CACHE_DIR", str(home / "cache"))
    monkeypatch.setenv("KERAS_HOME", str(home / "keras"))
    monkeypatch.setenv("CIFAR10_OFFLINE", "1")
    monkeypatch.delenv("CIFAR10_MIRROR", raising=False)


@pytest.fixture
def notices(caplog, monkeypatch):
    """What the package logs, whatever the command line has done to its logger."""
    logger = logging.getLogger("cifar10")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    caplog.set_level(logging.INFO, logger="cifar10")
    return caplog
