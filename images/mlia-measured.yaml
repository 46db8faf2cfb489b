# MLIA for measured runs. Its plug-in needs Python 3.12, which no Debian release has, and glibc 2.39.
release: trixie
python: "3.12"
debs:
  - bzip2
  - zstd
conda:
  - python 3.12.*
without:
  - pip
wheels:
  - mlia-converters-pytorch==0.1.4
  - mlia-model-explorer[executorch]==0.2.0
  - mlia-neural-technology[executorch]==0.3.0
  - uv
