# Arm's ML Inference Advisor for Ethos-U. It has its own vela.
release: bookworm
wheels:
  - ethos-u-vela
  - mlia-ethos-u==0.1.0
  - uv
imports:
  - mlia.target.ethos_u.plugin
