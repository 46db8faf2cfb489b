# Adds Model Explorer's reader of TOSA graphs to an `mlia` image. MLIA's own plug-in for it takes no such graph.
release: bookworm
wheels:
  - tosa-adapter-model-explorer==0.1.0
without:
  # For TensorFlow's formats and for notebooks.
  - ai-edge-model-explorer-adapter
  - ipython
imports:
  - tosa_adapter_model_explorer.main
