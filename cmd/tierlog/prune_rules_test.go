package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/exit"
)

// newSiteOfOldTopics has archived one record of each topic, stamped 100 days ago.
func newSiteOfOldTopics(t *testing.T, topics ...string) site {
	t.Parallel()
	s := site{t: t, broker: t.TempDir(), archive: t.TempDir()}
	for _, topic := range topics {
		s.produceOld(topic)
	}
	s.offload(exit.Done, "--max-lag 0s")
	return s
}

func (s site) produceOld(topic string) { s.produceStamped(topic, time.Now().AddDate(0, 0, -100)) }

func (s site) produceStamped(topic string, timestamp time.Time) {
	line := fmt.Sprintf(`{"value":"eA==","timestamp":%d}`+"\n", timestamp.UnixMilli())
	tierlogReading(s.t, strings.NewReader(line), exit.Done, "produce", "--format", "json", "--log-dir", s.broker, "--topic", topic)
}

// withCopyOfArchive returns the site, for a subtest, with an archive of its own.
func (s site) withCopyOfArchive(t *testing.T) site {
	copied := site{t: t, broker: s.broker, archive: t.TempDir()}
	must(t, os.CopyFS(copied.archive, os.DirFS(s.archive)))
	return copied
}

func (s site) configFile(text string) string {
	file := filepath.Join(s.t.TempDir(), "tierlog.yaml")
	writeFile(s.t, file, text)
	return file
}

// keeps checks which topics still have a record object in the archive.
func (s site) keeps(want string) {
	s.t.Helper()
	objects, err := filepath.Glob(filepath.Join(s.archive, "topics/*/*/*/*.log"))
	must(s.t, err)
	topics := map[string]bool{}
	for _, object := range objects {
		topics[filepath.Base(filepath.Join(object, "../../.."))] = true
	}
	if got := strings.Join(slices.Sorted(maps.Keys(topics)), " "); got != want {
		s.t.Errorf("the archive keeps %q, want %q", got, want)
	}
}

func TestPruneSkipsATopicThatARuleMayBeMeantToKeep(t *testing.T) {
	original := newSiteOfOldTopics(t, "audit0", "audit1", "logs", "logs-app")
	const rest = "\n- {topics: .*, older-than: 30d}"
	for _, c := range []struct {
		rules       string
		status      exit.Status
		kept, words string
	}{
		{"- topics: audit0,audit1" + rest, exit.Partial, "audit0 audit1", `topic "audit1" is skipped: prune rule 1 would keep more of it than rule 2, but 'audit0,audit1' does not match audit1; if it is meant as a list of names, write 'audit0|audit1'`},
		{"- topics: audit*" + rest, exit.Partial, "audit0 audit1", "write 'audit.*'"},
		{"- topics: audit0 audit1" + rest, exit.Partial, "audit0 audit1", "write 'audit0|audit1'"},
		{"- topics: [audit0, AUDIT1]" + rest, exit.Partial, "audit0 audit1", "write 'audit1'"},
		{"- topics: aduit0" + rest, exit.Partial, "audit0", "write 'audit0'"},
		{"- {topics: audit*, older-than: 365d}" + rest, exit.Partial, "audit0 audit1", "write 'audit.*'"},
		{"- {topics: audit*, max-bytes: 1TiB}" + rest, exit.Partial, "audit0 audit1", "write 'audit.*'"},
		{rest + "\n- topics: audit.*", exit.Partial, "audit0 audit1", "put 'audit.*' before '.*'"},
		{"- {topics: logs-*, older-than: 30d}", exit.Partial, "audit0 audit1 logs logs-app", "'logs-*' also matches logs"},
		{"- topics: audit*" + rest + "\nexclude: logs,logs-app", exit.Partial, "audit0 audit1 logs logs-app", `topic "logs" is skipped: --exclude`},
		{"- {topics: logs, max-bytes: 10}", exit.Partial, "audit0 audit1 logs logs-app", "10 means bytes"},
		{"- {topics: logs, older-than: 6m}", exit.Partial, "audit0 audit1 logs logs-app", "6m means minutes"},

		// The other reading would keep no more, so there is only a warning.
		{"- {topics: audit*, older-than: 1d}" + rest, exit.Done, "", "prune rule 1: 'audit*' matches no topic; if it is meant as a glob, write 'audit.*'"},
		{"- {topics: logs-*, older-than: 30d}" + rest, exit.Done, "", "write 'logs-.*'"},
		{"- topics: payments" + rest, exit.Done, "", "'payments' matches no topic"},
		{rest + "\nexclude: [audit0, logs]", exit.Done, "audit0 logs", "exclude applies to prune too; not pruned: audit0, logs"},

		{"- {topics: logs, older-than: 6m1s}", exit.Done, "audit0 audit1 logs-app", ""},
		{"- topics: [audit0, audit1]" + rest, exit.Done, "audit0 audit1", ""},
		{"- topics:\n  - audit.*\n  - logs" + rest, exit.Done, "audit0 audit1 logs", ""},
		{"- {topics: logs-.*, older-than: 30d}", exit.Done, "audit0 audit1 logs", ""},
		{"- {topics: logs-.*, older-than: 1d}\n- {topics: .*, older-than: 365d}", exit.Done, "audit0 audit1 logs", ""},
	} {
		t.Run(c.rules, func(t *testing.T) {
			s := original.withCopyOfArchive(t)
			file := s.configFile("prune-rules:\n" + c.rules + "\n")
			for _, dryRun := range []string{"--dry-run", "--dry-run=false"} {
				if r := tierlog(t, c.status, "prune", dryRun, "--archive", s.archive, "--config", file); !strings.Contains(r.stderr, c.words) || c.words == "" && r.stderr != "" {
					t.Errorf("stderr is %q, want %q", r.stderr, c.words)
				}
			}
			s.keeps(c.kept)
		})
	}
}

func TestPruneOfOneTopicDoubtsItsRuleToo(t *testing.T) {
	s := newSiteOfOldTopics(t, "audit0", "audit1")
	file := s.configFile("prune-rules: [{topics: 'audit0,audit1'}, {topics: .*, older-than: 30d}]")
	s.run(exit.Partial, "prune -t audit0 -p 0 --json --config "+file).prints(`"skipped"`, `"topic": "audit0"`)
	s.keeps("audit0 audit1")
}

func TestPruneKeepsToTheTopicsOfTheEnvironment(t *testing.T) {
	s := newSiteOfOldTopics(t, "audit", "logs")
	s.run(exit.Done, "TIERLOG_TOPICS=logs prune --older-than 30d").says("TIERLOG_TOPICS applies to prune too", "audit")
	s.keeps("audit")
	s.run(exit.Usage, "prune --older-than 30d --exclude=").says("is empty")
	s.run(exit.Usage, "prune --older-than 30d -t audit --exclude audit").says("cannot go with")
}

func TestPruneWarnsOfATopicThatTheCleanerHasVisited(t *testing.T) {
	s := newSite(t)
	s.offload(exit.Done, "--topics compacted|orders")
	s.run(exit.Done, "prune --older-than 36500d").says(`topic "compacted" is compacted`, "keys that are still live")
}

func TestRemovingTheNewestOfSeveralHistoriesNeedsForce(t *testing.T) {
	s := newSiteOfOldTopics(t, "orders")
	id := func() string {
		return strings.Fields(strings.SplitAfter(readFile(t, s.broker, "orders-0/partition.metadata"), "topic_id:")[1])[0]
	}
	older := id()
	s.broker = t.TempDir()
	s.produceOld("orders")
	s.offload(exit.Done, "--max-lag 0s --adopt")
	s.run(exit.Failed, "prune -t orders --remove-history --topic-id="+id()).says("may be the live one", "--force")
	s.run(exit.Done, "prune -t orders --remove-history --topic-id="+older)
	s.keeps("orders")
}

func TestTheSidecarSkipsATopicInDoubtAndCountsAnError(t *testing.T) {
	s := newSiteOfOldTopics(t, "audit0", "logs")
	log := s.sidecarUntil(`tierlog_prune_errors_total [1-9]`, "--config", s.configFile("prune-rules: [{topics: audit*}, {topics: .*, older-than: 30d}]"))
	if !strings.Contains(log, `"level":"ERROR","msg":"prune failed","error":"topic \"audit0\" is skipped`) {
		t.Error(log)
	}
	s.keeps("audit0")
}
