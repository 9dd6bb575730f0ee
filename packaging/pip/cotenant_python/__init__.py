"""`cotenant-python` becomes the interpreter that cotenant's wheel was installed for.

Only the installer knows which that is, and writes it into this command's script. The server runs
Python through the command, so it needs neither an active environment nor a variable.
"""

import os
import sys


def main() -> None:
    os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
