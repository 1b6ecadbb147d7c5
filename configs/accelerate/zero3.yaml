# DeepSpeed ZeRO-3 splits the weights too, for a model that one GPU cannot hold beside its activations.
# Change the count with --num_processes. The precision is the config's model.dtype.
distributed_type: DEEPSPEED
num_machines: 1
num_processes: 4
mixed_precision: "no"
deepspeed_config:
  zero_stage: 3
  zero3_init_flag: false
  offload_optimizer_device: none
  offload_param_device: none
  deepspeed_multinode_launcher: standard
