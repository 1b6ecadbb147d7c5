# Every GPU holds the whole model and optimiser. The first choice for LoRA.
# Change the count with --num_processes. The precision is the config's model.dtype.
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 4
mixed_precision: "no"
