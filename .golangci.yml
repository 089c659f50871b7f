version: "2"

run:
  build-tags: [cds, demo, testdata]

linters:
  default: standard
  disable:
    - govet # make lint runs go vet itself
  enable:
    - bodyclose
    - depguard
    - errorlint
    - gochecknoglobals
    - misspell
    - nilerr
    - revive
    - unconvert
  settings:
    revive:
      rules:
        - name: exported
          arguments: [disableStutteringCheck]
        - name: package-comments
    # Imports point one way: cmd -> tier -> engine, internal/cache.
    depguard:
      rules:
        engine:
          files: ["${base-path}/engine/**", "!$test"]
          deny:
            - { pkg: github.com/tierlog/tierlog/tier, desc: tier is built on engine }
            - { pkg: github.com/tierlog/tierlog/cmd, desc: cmd is built on engine }
        cache:
          files: ["${base-path}/internal/cache/**", "!$test"]
          deny:
            - { pkg: github.com/tierlog/tierlog/engine, desc: cache knows nothing of Kafka }
            - { pkg: github.com/tierlog/tierlog/tier, desc: tier is built on cache }
            - { pkg: github.com/tierlog/tierlog/cmd, desc: cmd is built on cache }
        tier:
          files: ["${base-path}/tier/**", "!$test"]
          deny:
            - { pkg: github.com/tierlog/tierlog/cmd, desc: cmd is built on tier }
        cmd:
          files: ["${base-path}/cmd/**", "!$test"]
          deny:
            - { pkg: github.com/tierlog/tierlog/tier/internal, desc: commands use the public API alone }
        aws-sdk:
          files: ["$all", "!${base-path}/tier/bucket/aws/**", "!${base-path}/internal/bench/**", "!${base-path}/internal/testenv/**", "!$test"]
          deny:
            - { pkg: github.com/aws/, desc: "only its driver imports an SDK, so that a program links one" }
        minio-sdk:
          files: ["$all", "!${base-path}/tier/bucket/minio/**", "!${base-path}/internal/testenv/**", "!$test"]
          deny:
            - { pkg: github.com/minio/minio-go, desc: "only its driver imports an SDK, so that a program links one" }
        testenv:
          files: ["${base-path}/internal/testenv/**", "!$test"]
          deny:
            - { pkg: github.com/tierlog/tierlog/, desc: the tests of every package import testenv }
  exclusions:
    rules:
      - linters: [errcheck]
        text: 'Error return value of `(.*\.Close|fmt\.Fprint(f|ln)?)` is not checked'

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
