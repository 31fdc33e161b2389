"""Makes each Python process that a test starts write its conversations to a file."""

import itertools
import marshal
import os
import sys
from importlib.machinery import PathFinder

from peer_tap import tapped

FOLDER = os.environ.get("TEST_CONVERSATIONS")
numbers = itertools.count()


class TapOnImport:
    def __init__(self):
        self.file = None

    def find_spec(self, name, path, target=None):
        if name != "antiphon.rpc.peer":
            return None
        spec = PathFinder.find_spec(name, path)
        run = spec.loader.exec_module

        def run_and_tap(module):
            run(module)
            module.Peer.__init__ = tapped(module.Peer.__init__, self.start_log)

        spec.loader.exec_module = run_and_tap
        return spec

    def start_log(self, ours):
        # Unbuffered, since many of these processes are killed.
        self.file = self.file or os.open(f"{FOLDER}/{os.getpid()}", os.O_WRONLY | os.O_CREAT)
        key = next(numbers), ours
        return lambda sender, frame: os.write(self.file, marshal.dumps((key, sender, frame[:])))


if FOLDER:
    sys.meta_path.insert(0, TapOnImport())
