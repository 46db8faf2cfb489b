# Arm's ML Inference Advisor for Ethos-U. The revision adds its vela.
release: bookworm
wheels:
  - mlia-ethos-u==0.1.0
  - uv
imports:
  - mlia.target.ethos_u.plugin
