"""Random and large tests are small in `make test`, and have their full size in `make soak`."""

import os

SOAKING = bool(os.environ.get("CORRAL_TEST_SOAK"))
