#!/usr/bin/env python3
"""Django's commands, on the data directory that `corral up` uses (`CORRAL_DATA_DIR` chooses another)."""

import os
import sys

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "scheduler_app.server.settings")
    execute_from_command_line(sys.argv)
