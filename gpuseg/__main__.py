"""``python -m gpuseg``."""

from gpuseg.cli.process import run

if __name__ == "__main__":
    run()
