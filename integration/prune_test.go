package integration

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/integration/testenv"
)

// pruneSays runs prune, and checks its exit status and the words on stderr.
func (a archive) pruneSays(t *testing.T, args string, status int, words ...string) outcome {
	t.Helper()
	result := run(t, a.command(strings.Fields("prune "+args)...))
	if result.status != status || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(result.stderr, w) }) {
		t.Errorf("want exit status %d and %q; got\n%s", status, words, result)
	}
	return result
}

func TestPruneSaysWhatItWouldWronglyDeleteOrKeep(t *testing.T) {
	t.Parallel()
	kafka := testenv.StartKafka(t, testenv.KafkaOptions{})
	client := kafka.Client(t)
	for topic, policy := range map[string]string{"audit0": "delete", "audit1": "delete", "logs": "delete", "accounts": "compact", "ahead": "delete"} {
		kafka.CreateTopic(t, topic, 1, "cleanup.policy="+policy, "retention.ms=-1", "message.timestamp.after.max.ms=9223372036854775807")
		for offset := range 10 {
			r := &kgo.Record{Topic: topic, Key: []byte{byte(offset)}, Value: []byte("x"), Timestamp: time.Now().AddDate(0, 0, -100)}
			if topic == "ahead" && offset == 4 {
				r.Timestamp = time.Date(2126, 1, 1, 0, 0, 0, 0, time.UTC)
			}
			must(t, client.ProduceSync(t.Context(), r).FirstErr())
		}
	}
	var archived archive
	offload := []string{"--log-dir", kafka.Brokers[0].LogDirs[0], "--max-lag", "0s", "--bootstrap-server", kafka.Bootstrap()}
	testenv.Eventually(t, func() error {
		archived = newDirArchive(t) // A second pass would add an extent, wherever a checkpoint had fallen.
		archived.offload(t, offload...)
		if listing := run(t, archived.command("ls")); strings.Count(listing.stdout, " 0-9 ") != 5 {
			return errors.New(listing.String())
		}
		return nil
	})
	kafka.Destroy()
	copyOfArchive := func(t *testing.T) archive {
		t.Parallel()
		a := newDirArchive(t)
		must(t, os.CopyFS(a.location, os.DirFS(archived.location)))
		return a
	}
	holds := func(t *testing.T, a archive, topic string, want int) {
		t.Helper()
		if got := len(a.consume(t, testenv.Partition{Topic: topic}, testenv.ReadCommitted)); got != want {
			t.Errorf("%s holds %d records, want %d", topic, got, want)
		}
	}

	t.Run("a shield that matches nothing", func(t *testing.T) {
		a, file := copyOfArchive(t), filepath.Join(t.TempDir(), "tierlog.yaml")
		must(t, os.WriteFile(file, []byte("prune-rules:\n- topics: audit0,audit1\n- {topics: audit.*|logs, older-than: 30d}\n"), 0o600))
		a.pruneSays(t, "--config "+file, 3, `"audit0" is skipped`, "write 'audit0|audit1'")
		holds(t, a, "audit0", 10)
		holds(t, a, "audit1", 10)
		holds(t, a, "logs", 0)
	})
	t.Run("a compacted topic that was never cleaned", func(t *testing.T) {
		copyOfArchive(t).pruneSays(t, "-t accounts --older-than 30d --dry-run", 0, `"accounts" is compacted`)
	})
	t.Run("a record from the future", func(t *testing.T) {
		a := copyOfArchive(t)
		said := a.pruneSays(t, "-t ahead --older-than 30d", 3, "ahead-0: offset 4 is stamped 2126-01-01")
		holds(t, a, "ahead", 6) // its timestamp made Kafka roll a segment
		_, advice, _ := strings.Cut(said.stderr, "run tierlog prune ")
		a.pruneSays(t, advice, 0)
		holds(t, a, "ahead", 5)
		a.pruneSays(t, "-t ahead --older-than 30d", 0)
		holds(t, a, "ahead", 0)
	})
	t.Run("pruned offsets in a kept extent", func(t *testing.T) {
		copyOfArchive(t).pruneSays(t, "-t logs --before-offset 3", 0, "logs-0", "3 pruned offsets", "not erased")
	})
}

func TestPruneSaysThatAVersionedBucketFreesNothing(t *testing.T) {
	t.Parallel()
	store := testenv.StartMinIO(t)
	ctx, configDir, deploy := t.Context(), t.TempDir(), filepath.Join(testenv.Root(t), "deploy")
	mc := func(args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(testenv.Root(t), ".tools/bin/mc"), append([]string{"--config-dir", configDir}, args...)...)
		cmd.Env = []string{"HOME=" + configDir, "PATH=" + os.Getenv("PATH")}
		return cmd
	}
	must(t, store.Client.MakeBucket(ctx, "backups", minio.MakeBucketOptions{}))
	succeed(t, mc("alias", "set", "test", store.Endpoint, store.AccessKey, store.SecretKey))
	succeed(t, mc("admin", "policy", "create", "test", "pruner", filepath.Join(deploy, "iam/pruner.json")))
	succeed(t, mc("admin", "user", "add", "test", "pruner", store.SecretKey))
	succeed(t, mc("admin", "policy", "attach", "test", "pruner", "--user", "pruner"))
	as := func(client string) archive {
		return archive{location: "s3://backups/kafka", env: append(store.Env(), "AWS_ACCESS_KEY_ID=pruner"), endpoint: store.Endpoint, client: client}
	}
	as("aws").offload(t, "--log-dir", sampleBroker)
	for _, client := range s3Clients() {
		if said := as(client).pruneSays(t, "-t orders -p 2 --max-bytes 1 --dry-run", 0); said.stderr != "" {
			t.Errorf("without versioning: %s", said)
		}
	}

	must(t, store.Client.EnableVersioning(ctx, "backups"))
	for client, partition := range map[string]string{"aws": "0", "minio": "1"} {
		as(client).pruneSays(t, "-t orders --max-bytes 1 -p "+partition, 0, "the bucket is versioned", "frees no space", "deploy/lifecycle.json")
	}

	rule, err := os.Open(filepath.Join(deploy, "lifecycle.json"))
	must(t, err)
	defer rule.Close()
	importRule := mc("ilm", "rule", "import", "test/backups")
	importRule.Stdin = rule
	succeed(t, importRule)
	expiring := 0
	for version := range store.Client.ListObjectsIter(ctx, "backups", minio.ListObjectsOptions{Recursive: true, WithVersions: true}) {
		must(t, version.Err)
		if version.IsDeleteMarker {
			continue
		}
		info, err := store.Client.StatObject(ctx, "backups", version.Key, minio.StatObjectOptions{VersionID: version.VersionID})
		must(t, err)
		if info.Expiration.IsZero() != version.IsLatest {
			t.Errorf("%s (current: %v) expires at %v", version.Key, version.IsLatest, info.Expiration)
		}
		if !version.IsLatest && strings.HasSuffix(version.Key, ".log") {
			expiring++
		}
	}
	if expiring == 0 {
		t.Error("the rule expires no pruned record object")
	}
}
