"""accelerate launch rl/train_grpo.py --config CONFIG [--out RUN] [--set KEY=VALUE]: `rinr train`, launched."""

import sys

from rinr.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
