"""Where model-written code runs: under bubblewrap, in one of Harbor's environments, or not at all."""
