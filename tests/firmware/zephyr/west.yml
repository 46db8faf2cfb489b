manifest:
  defaults: {remote: upstream}
  remotes: [{name: upstream, url-base: "https://zephyr.invalid"}]
  group-filter: [-optional]
  projects:
    - {name: cmsis_6, repo-path: CMSIS_6, revision: main, path: modules/hal/cmsis_6}
    - {name: hal_ethos_u, revision: main, path: modules/hal/ethos_u, groups: [hal]}
    - {name: hal_mine, revision: main, path: modules/hal/mine, groups: [hal]}
    - {name: hal_gone, revision: main, path: modules/hal/gone, groups: [optional]}
  self:
    path: zephyr
    west-commands: scripts/west-commands.yml
    import: submanifests
