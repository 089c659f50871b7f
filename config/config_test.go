package config_test

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/config"
	"github.com/tierlog/tierlog/tier"
)

// load works in a new directory, where TIERLOG_CONFIG names the file c.yaml.
func load(t *testing.T, file string, env ...string) (config.Settings, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	if err := os.WriteFile("c.yaml", []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	return config.Load("", append(env, "TIERLOG_CONFIG=c.yaml"))
}

func TestTheEnvironmentOverridesTheFile(t *testing.T) {
	const file = "archive: 007\ns3-region: a\ns3-retry: 1h\ncache-bytes: 1MiB\nlog-dir: [a, b]\nprune-rules: [{topics: a}]\n"
	s, err := load(t, file, "TIERLOG_S3_REGION=b", "TIERLOG_ARCHIVE=", "TIERLOG_s3_region=c", "TIERLOG_PORT=1", "ARCHIVE=x")
	if err != nil || s.Archive != "007" || s.S3.Region != "b" || s.Options.RetryFor != time.Hour || s.Options.CacheBytes != 1<<20 || s.S3Client != "aws" {
		t.Errorf("got %+v, region %q, %v", s, s.S3.Region, err)
	}
}

func TestAWrongSettingIsNamedWithItsSource(t *testing.T) {
	for _, c := range []struct{ file, env, want string }{
		{"archive: a\ns3-timeout: 5", "", `c.yaml:2: s3-timeout: "5" is not valid`},
		{"archive: [a, b]", "", "c.yaml:1: archive takes one value"},
		{"archive: {a: b}", "", "c.yaml:1: archive takes plain text"},
		{"archive=a", "", "c.yaml: line 1: expected lines such as"},
		{"", "TIERLOG_S3_CLIENT=gcs", `TIERLOG_S3_CLIENT: "gcs" is not valid: use aws or minio`},
		{"", "TIERLOG_CONFIG=absent.yaml", "absent.yaml: no such file"},
	} {
		if _, err := load(t, c.file, c.env); !errors.Is(err, config.ErrInvalid) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestOpenTellsAWrongSettingFromAMissingArchive(t *testing.T) {
	for _, s := range []config.Settings{{}, {Archive: "gs://bucket"}, {Archive: "s3://"}, {Archive: "s3://bucket", S3Client: "gcs"}} {
		if _, err := s.Open(t.Context()); !errors.Is(err, config.ErrInvalid) {
			t.Errorf("%+v: got %v", s, err)
		}
	}
	_, err := config.Settings{Archive: t.TempDir()}.OpenExisting(t.Context())
	if !errors.Is(err, tier.ErrNoArchive) || errors.Is(err, config.ErrInvalid) {
		t.Errorf("an empty directory gives %v", err)
	}
}

func TestAnEmptyKeyringNeverTurnsEncryptionOff(t *testing.T) {
	for _, c := range []struct{ file, env, want string }{
		{"archive: a", "TIERLOG_KEYRING=", "TIERLOG_KEYRING is empty"},
		{"keyring:", "", "c.yaml:1: keyring is empty"},
		{`keyring: ""`, "", "c.yaml:1: keyring is empty"},
	} {
		if _, err := load(t, c.file, c.env); !errors.Is(err, config.ErrInvalid) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
	if s, err := load(t, "keyring: k.txt", "TIERLOG_KEYRING="); err != nil || s.Keyring != "k.txt" {
		t.Errorf("the file's keyring became %q, %v", s.Keyring, err)
	}
}
