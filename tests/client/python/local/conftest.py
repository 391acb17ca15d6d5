import sys
import textwrap

import pytest


@pytest.fixture(autouse=True)
def _needs_the_engine(local_client):
    pass


@pytest.fixture
def python(run):
    """`python(code)` runs it in a new interpreter that has np and tdreduce, and gives its words."""

    def python(code, **options):
        program = "import numpy as np, tdreduce\n" + textwrap.dedent(code)
        return run(sys.executable, "-c", program, **options).split()

    return python
