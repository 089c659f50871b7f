package bucket_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/tier/bucket"
)

func TestValidateNamesTheWrongSetting(t *testing.T) {
	for want, cfg := range map[string]bucket.S3Config{
		"bucket name is empty":   {},
		`bucket name "a/b"`:      {Bucket: "a/b"},
		"prefix":                 {Bucket: "abc", Prefix: "a/../b"},
		"http:// or https://":    {Bucket: "abc", Endpoint: "localhost:9000"},
		"not have a query":       {Bucket: "abc", Endpoint: "http://localhost:9000/s3?"},
		"element in its path":    {Bucket: "abc", Endpoint: "http://localhost:9000//"},
		"end before the bucket":  {Bucket: "abc", Endpoint: "http://localhost:9000/abc"},
		"not hold credentials":   {Bucket: "abc", Endpoint: "http://id:hunter2@localhost"},
		"region":                 {Bucket: "abc", Region: "eu/west"},
		"both or neither":        {Bucket: "abc", SecretAccessKey: "hunter2"},
		"session token":          {Bucket: "abc", SessionToken: "hunter2"},
		"server-side encryption": {Bucket: "abc", ServerSideEncryption: "yes"},
		"KMS key id":             {Bucket: "abc", KMSKeyID: "k"},
		"class GLACIER":          {Bucket: "abc", StorageClass: "glacier"},
		"class DEEP_ARCHIVE":     {Bucket: "abc", StorageClass: "DEEP_ARCHIVE"},
		"part size":              {Bucket: "abc", PartSize: 5<<20 - 1},
		"concurrency":            {Bucket: "abc", Concurrency: -1},
		"stall timeout":          {Bucket: "abc", StallTimeout: -1},
	} {
		if err := cfg.Validate(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestPrintingAConfigShowsNoSecret(t *testing.T) {
	cfg := bucket.S3Config{Bucket: "abc", AccessKeyID: "id", SecretAccessKey: "hunter2", SessionToken: "hunter2"}
	var out strings.Builder
	fmt.Fprintf(&out, "%v %+v %#v %s %v", cfg, cfg, cfg, cfg, &cfg)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "config", cfg)
	if err := json.NewEncoder(&out).Encode(cfg); err != nil || strings.Contains(out.String(), "hunter2") {
		t.Errorf("printed %s, %v", out.String(), err)
	}
}
