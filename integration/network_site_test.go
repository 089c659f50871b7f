package integration

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierlog/tierlog/integration/testenv"
)

func (s *proxySite) fromNetwork(topics string, args ...string) []string {
	return append([]string{"offload", "--source", "cluster", "--bootstrap-server", s.kafka.Bootstrap(), "--topics", topics}, args...)
}

func (s *proxySite) checkNetworkRights(t *testing.T) {
	a, written := newDirArchive(t), map[string][]testenv.Record{}
	for _, topic := range []string{"net-read", "net-described", "net-hidden"} {
		s.kafka.CreateTopic(t, topic, 1)
		written[topic] = s.write(t, testenv.Partition{Topic: topic}, 2, 0)
	}
	user := &statusCase{site: s.statusSite, t: t}
	user.logIn("checker")
	user.allow("checker", kadm.OpRead, kadm.NewACLs().Topics("net-read"))
	user.allow("checker", kadm.OpDescribe, kadm.NewACLs().Topics("net-described"))
	expect := func(status int, args string, words ...string) {
		t.Helper()
		result := run(t, a.command(slices.Concat(strings.Fields(args), []string{"--source", "cluster"}, user.login)...))
		if result.status != status || len(words) == 0 && result.stderr != "" ||
			slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(result.stderr, w) }) {
			t.Errorf("want exit status %d and %q: %s", status, words, result)
		}
	}
	expect(3, "offload --records-only --topics net-read|net-described|net-hidden", "net-described-0: this user lacks READ", `"net-hidden" is not archived: this user lacks DESCRIBE`)
	p := testenv.Partition{Topic: "net-read"}
	testenv.SameRecords(t, "the topic with rights", a.consume(t, p, testenv.ReadCommitted), written[p.Topic])
	expect(3, "offload --topics net-read", "lacks DESCRIBE_CONFIGS", "--records-only")
	expect(0, "status --topics net-read")

	// Without snapshots, too, the name of a topic that was made again means the new one.
	_, err := s.admin.DeleteTopic(t.Context(), p.Topic)
	must(t, err)
	s.kafka.CreateTopic(t, p.Topic, 1)
	fresh := s.write(t, p, 1, 0)
	expect(0, "offload --records-only --topics net-read")
	testenv.SameRecords(t, "the topic that was made again", a.consume(t, p, testenv.ReadCommitted), fresh)
}

func (s *proxySite) checkNetworkTrimsAndGaps(t *testing.T) {
	tiered, holed := testenv.Partition{Topic: "net-tiered"}, testenv.Partition{Topic: "net-holed"}
	s.kafka.CreateTopic(t, tiered.Topic, 1)
	s.kafka.CreateTopic(t, holed.Topic, 1)
	written := s.write(t, tiered, 3, 2*time.Hour)
	s.write(t, holed, 1, 0)
	succeed(t, s.archive.command(s.fromNetwork("net-tiered|net-holed")...))
	succeed(t, s.tierCommand(tiered.Topic, "--local-retention", "1h"))
	written = append(written, s.write(t, tiered, 1, 2*time.Hour)...)
	s.write(t, holed, 2, 0)
	var cut kadm.Offsets
	cut.AddOffset(holed.Topic, 0, 25, -1)
	deleted, err := s.admin.DeleteRecords(t.Context(), cut)
	must(t, errors.Join(err, deleted.Error()))

	if result := run(t, s.archive.command(s.fromNetwork("net-tiered|net-holed")...)); result.status != 3 || !strings.Contains(result.stderr, "net-holed-0 (offsets 10-24): new gap") {
		t.Errorf("want exit status 3 and the gap: %s", result)
	}
	if start := logStartOf(t, s.admin, tiered); start != endOf(written) {
		t.Errorf("%s starts at %d, want %d", tiered, start, endOf(written))
	}
	testenv.SameRecords(t, "the trimmed topic", s.archive.consume(t, tiered, testenv.ReadCommitted), written)
	if after := s.archive.consume(t, holed, testenv.ReadCommitted, "--offset", "25"); len(after) != 5 {
		t.Errorf("%d records follow the gap, want 5", len(after))
	}
}

func (s *proxySite) checkNetworkFromRemoteStorage(t *testing.T) {
	p, a := testenv.Partition{Topic: "net-remote"}, newDirArchive(t)
	s.kafka.CreateTopic(t, p.Topic, 1, "remote.storage.enable=true", "local.retention.ms=1000", "internal.segment.bytes=4096")
	written := s.write(t, p, 8, time.Hour)
	testenv.Eventually(t, func() error {
		local, err := s.admin.ListLocalLogStartOffsets(t.Context(), p.Topic)
		if local[p.Topic][0].Offset < endOf(written)/2 {
			return errors.Join(fmt.Errorf("the broker keeps %v", local), err)
		}
		return nil
	})
	succeed(t, a.command(s.fromNetwork(p.Topic)...))
	testenv.SameRecords(t, "from Kafka's tiered storage", a.consume(t, p, testenv.ReadCommitted), written)
}

// checkNetworkQuota has more to fetch than Kafka allows in its window of 11 s.
func (s *proxySite) checkNetworkQuota(t *testing.T) {
	const quota, records = 200 << 10, 30
	p, a, client := testenv.Partition{Topic: "net-quota"}, newDirArchive(t), s.kafka.Client(t)
	s.kafka.CreateTopic(t, p.Topic, 1)
	for range records {
		must(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: p.Topic, Value: make([]byte, quota/2)}).FirstErr())
	}
	user := &statusCase{site: s.statusSite, t: t}
	user.logIn("saver")
	altered, err := s.admin.AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "user", Name: new("saver")}}, Ops: []kadm.AlterClientQuotaOp{{Key: "consumer_byte_rate", Value: quota}},
	}})
	must(t, err)
	must(t, altered[0].Err)
	user.allow("saver", kadm.OpRead, kadm.NewACLs().Topics(p.Topic))
	a.offload(t, append([]string{"--source", "cluster", "--records-only", "--topics", p.Topic}, user.login...)...)
	if got := len(a.consume(t, p, testenv.ReadCommitted)); got != records {
		t.Errorf("%d records are archived, want %d", got, records)
	}
}
