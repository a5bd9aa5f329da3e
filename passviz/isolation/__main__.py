"""Runs one command in isolation. Its arguments are a scratch folder and the command's words."""

import os
import sys
import tempfile
from pathlib import Path

from passviz.errors import InputError
from passviz.isolation import Isolation

try:
    scratch = Path(tempfile.mkdtemp(dir=sys.argv[1]))
    Isolation(scratch).enter(scratch, [Path.cwd()])
except InputError as error:
    sys.exit(str(error))
os.execvp(sys.argv[2], sys.argv[2:])
