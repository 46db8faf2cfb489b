name: executorch
