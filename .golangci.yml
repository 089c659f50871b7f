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
    # Each floor imports only those below it: cmd -> internal -> config -> tier -> cache, engine.
    depguard:
      rules:
        engine:
          files: ["${base-path}/engine/**", "!$test"]
          deny:
            - { pkg: github.com/tierlog/tierlog/cache, desc: engine is the lowest floor }
            - { pkg: github.com/tierlog/tierlog/tier, desc: engine is the lowest floor }
            - { pkg: github.com/tierlog/tierlog/config, desc: engine is the lowest floor }
            - { pkg: github.com/tierlog/tierlog/internal, desc: engine is the lowest floor }
        cache:
          files: ["${base-path}/cache/**", "!$test"]
          deny:
            - { pkg: github.com/tierlog/tierlog/engine, desc: cache knows nothing of Kafka }
            - { pkg: github.com/tierlog/tierlog/tier, desc: cache knows nothing of Kafka }
            - { pkg: github.com/tierlog/tierlog/config, desc: cache knows nothing of Kafka }
            - { pkg: github.com/tierlog/tierlog/internal, desc: cache knows nothing of Kafka }
        tier:
          files: ["${base-path}/tier/**", "!$test"]
          deny:
            - { pkg: github.com/tierlog/tierlog/config, desc: it is built on tier }
            - { pkg: github.com/tierlog/tierlog/internal, desc: it is built on tier }
        config:
          files: ["${base-path}/config/**", "!$test"]
          deny:
            - { pkg: github.com/tierlog/tierlog/internal, desc: it is built on config }
        library:
          files: ["${base-path}/config/**", "${base-path}/tier/**", "${base-path}/cache/**", "${base-path}/engine/**"]
          deny:
            - { pkg: github.com/spf13/, desc: the library knows no command line }
        test-rigs:
          files: ["$all", "!${base-path}/integration/**", "!$test"]
          deny:
            - { pkg: github.com/tierlog/tierlog/integration, desc: only tests use the test rigs }
        aws-sdk:
          files: ["$all", "!${base-path}/tier/bucket/aws/**", "!${base-path}/internal/bench/**", "!${base-path}/internal/cluster/msk.go", "!${base-path}/integration/testenv/**", "!$test"]
          deny:
            - { pkg: github.com/aws/, desc: "only its driver imports an SDK, so that a program links one" }
        minio-sdk:
          files: ["$all", "!${base-path}/tier/bucket/minio/**", "!${base-path}/integration/testenv/**", "!$test"]
          deny:
            - { pkg: github.com/minio/minio-go, desc: "only its driver imports an SDK, so that a program links one" }
        testenv:
          files: ["${base-path}/integration/testenv/**", "!$test"]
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
