ExternalProject_Add(kleidiai
  # URL https://kleidi.invalid/kleidiai/archive/v0.1.0.zip
  URL https://kleidi.invalid/kleidiai/-/archive/v1.21.0/kleidiai-v1.21.0.zip
  URL_HASH SHA256=@KLEIDIAI@
)
