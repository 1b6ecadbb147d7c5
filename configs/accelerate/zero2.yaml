# DeepSpeed ZeRO-2 splits gradients and optimiser among the GPUs. The first choice for full tuning.
# Change the count with --num_processes. The precision is the config's model.dtype.
distributed_type: DEEPSPEED
num_machines: 1
num_processes: 4
mixed_precision: "no"
deepspeed_config:
  zero_stage: 2
  zero3_init_flag: false
  offload_optimizer_device: none
  offload_param_device: none
  deepspeed_multinode_launcher: standard
