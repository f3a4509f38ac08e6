import pytest
import torch


@pytest.fixture(autouse=True)
def without_gradients():
    """Lets a module's results be compared as arrays."""
    with torch.no_grad():
        yield
