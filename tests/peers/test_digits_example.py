"""client/examples/digits.py learns."""

import os
import re
import subprocess
import sys


def test_the_classifier_gets_over_90_percent_of_held_out_digits_right(root, server):
    printed = subprocess.check_output(
        [sys.executable, root / "client/examples/digits.py"],
        env=os.environ | {"TDREDUCE_SERVER": server.address},
        text=True,
        timeout=300,
    )
    assert float(re.search(r"held-out accuracy: (.*)%", printed)[1]) > 90
