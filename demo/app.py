"""The web app: `python demo/app.py [--port N] [--backend B]`, the same as `facewitness serve`."""

import sys

from facewitness.cli import main

if __name__ == "__main__":
    sys.exit(main(["serve", *sys.argv[1:]]))
