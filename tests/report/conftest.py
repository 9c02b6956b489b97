import pytest
from matplotlib.figure import Figure


@pytest.fixture
def ax():
    return Figure(layout="compressed").subplots()


@pytest.fixture
def awkward():
    """Labels that Matplotlib, HTML or Rich would each take for markup."""
    return [r"$\nosuch{$", "<b>[/red]&", "_hidden"]
