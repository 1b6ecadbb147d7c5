# Does the starter harness help on the sample lab? Six jobs. From the repository's root:
#   rinr batch configs/batch/seeds.yaml
command: evolve
config: rinr/lab/quickstart.yaml
set:
  evolve.steps: 4
grid:
  harness: [null, configs/starter]
  seed: [0, 1, 2]
