manifest:
  projects:
    - {name: cmsis-nn, url: "https://zephyr.invalid/cmsis-nn", revision: main, path: modules/lib/cmsis-nn}
