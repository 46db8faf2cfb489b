# The same as `mlia`, with the plug-in that writes Model Explorer's files.
release: bookworm
wheels:
  - mlia-ethos-u==0.1.0
  - mlia-model-explorer[tosa]==0.1.1
  - uv
overrides:
  mlia: 0.12.3 # The two plug-ins ask for neighbouring versions.
imports:
  - mlia.model_explorer.plugin
  - mlia.target.ethos_u.plugin
