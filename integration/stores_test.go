package integration

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/integration/testenv"
)

// imitating returns an archive in a store with the quirks.
func imitating(t testing.TB, store *testenv.MinIO, client string, quirks testenv.Quirks) archive {
	a := newS3Archive(t, store, client)
	a.endpoint = store.Imitate(t, quirks)
	return a
}

func TestCommandsWorkOnOtherStores(t *testing.T) {
	t.Parallel()
	for _, name := range testenv.Size([]string{"every quirk"}, []string{"every quirk", "SeaweedFS"}) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			newArchive := startOtherStore(t, name)
			for _, client := range s3Clients() {
				t.Run(client, func(t *testing.T) {
					t.Parallel()
					archiveReadAndPrune(t, newArchive(client))
				})
			}
		})
	}
}

func startOtherStore(t *testing.T, name string) (newArchive func(client string) archive) {
	if name == "SeaweedFS" {
		store := testenv.StartSeaweedFS(t)
		return func(client string) archive {
			return archive{location: "s3://" + store.Bucket + "/" + client, env: store.Env(), endpoint: store.Endpoint, client: client}
		}
	}
	store := testenv.StartMinIO(t)
	return func(client string) archive {
		a := imitating(t, store, client, testenv.Quirks{
			UnquotedIfMatch: true, NoChecksums: true, OneWriteASecond: true, RewritesAcceptEncoding: true, DirectoryPrefixes: true, Path: "/storage/v1/s3",
		})
		a.env = append(a.env, "AWS_REQUEST_CHECKSUM_CALCULATION=when_required")
		return a
	}
}

func archiveReadAndPrune(t *testing.T, a archive) {
	f := loadFixture(t, "4.1.1", "orders", "codec-gzip")

	// Two sidecars compete for the same manifests, in which a commit follows its lease at once.
	var sidecars []*sidecar
	for range 2 {
		addr := testenv.FreeAddr(t)
		cmd := a.command("sidecar", "--log-dir", f.logDir, "--topics", "orders", "--max-lag", "off", "--metrics-listen", addr)
		sidecars = append(sidecars, startSidecar(t, cmd, addr))
	}
	a.offload(t, "--log-dir", f.logDir, "--topics", "codec-gzip", "--s3-retry", "0s")
	for _, s := range sidecars {
		s.Await(func() error {
			if s.scrape().sum("tierlog_passes_total") == 0 {
				return errors.New("no pass has ended")
			}
			return nil
		})
	}
	for _, s := range sidecars {
		if m := s.scrape(); m.sum("tierlog_passes_total") != m[`tierlog_passes_total{result="success"}`] {
			t.Errorf("a pass failed:\n%s", s.Output())
		}
		s.drain()
	}
	for _, p := range f.partitions {
		testenv.SameRecords(t, p.String(), a.consume(t, p.Partition, testenv.ReadCommitted), p.records[testenv.ReadCommitted])
	}

	p := f.partitions[0]
	records := p.records[testenv.ReadCommitted]
	end := records[len(records)-1].Offset + 1
	succeed(t, a.command("prune", "--topic", p.Topic, "--partition", fmt.Sprint(p.Number), "--before-offset", fmt.Sprint(end)))
	if left := a.consume(t, p.Partition, testenv.ReadCommitted); len(left) > 0 {
		t.Errorf("the prune left %d records", len(left))
	}
	succeed(t, a.command("verify", "--deep"))
}

func TestAStoreThatCannotBeWrittenGetsOneLineWithTheRemedy(t *testing.T) {
	t.Parallel()
	f := loadFixture(t, "4.1.1", "orders")
	onEveryClient(t, func(t *testing.T, store *testenv.MinIO, client string) {
		for want, quirks := range map[string]testenv.Quirks{
			"set AWS_REQUEST_CHECKSUM_CALCULATION=when_required": {NoChecksums: true},
			"rules out a sidecar on each broker":                 {IgnoresConditions: true},
			"may not perform kms:GenerateDataKey":                {Denial: "The role may not perform kms:GenerateDataKey"},
		} {
			result := run(t, imitating(t, store, client, quirks).command("offload", "--log-dir", f.logDir, "--topics", "orders"))
			if result.status != 1 || strings.Count(result.stderr, "\n") != 1 || !strings.Contains(result.stderr, want) ||
				strings.Contains(result.stderr, "--single-writer") != quirks.IgnoresConditions {
				t.Errorf("want %q from %s", want, result)
			}
		}
	})
}

func TestBenchRunsOnAStoreThatRewritesAcceptEncoding(t *testing.T) {
	t.Parallel()
	a := imitating(t, testenv.StartMinIO(t), "aws", testenv.Quirks{RewritesAcceptEncoding: true, DirectoryPrefixes: true, Path: "/s3"})
	succeed(t, a.command("bench", "--size", "4MiB", "--rounds", "1"))
}
