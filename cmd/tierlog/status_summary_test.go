package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/internal/status"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/filesystem"
)

// firstScreen returns the first 24 lines of a terminal with 80 columns, with wrapped lines joined again.
func firstScreen(text string) (screen string) {
	rows := 0
	for line := range strings.Lines(text) {
		rows += max(1, (len(line)-1+79)/80)
		if rows > 24 {
			break
		}
		screen += line
	}
	return screen
}

// appendSegments adds segments of one record each.
func (s site) appendSegments(topic string, partition int32, segments int) {
	log, err := engine.Open(s.t.Context(), s.broker, topic, partition, engine.Options{TopicID: replacementTopicID})
	must(s.t, err)
	for range segments {
		_, err = log.Append(s.t.Context(), record.Record{Value: []byte("x")})
		must(s.t, errors.Join(err, log.Roll(s.t.Context())))
	}
	must(s.t, log.Close())
}

func TestStatusShowsThreeProblemsAmongManyPartitionsOnTheFirstScreen(t *testing.T) {
	t.Parallel()
	s := site{t: t, broker: t.TempDir(), archive: t.TempDir()}
	topics, each := testenv.Size(24, 200), testenv.Size[int32](2, 20)
	name := func(n int) string { return fmt.Sprintf("topic-%03d", n) }
	for n := range topics {
		for partition := range each {
			s.appendSegments(name(n), partition, 1)
		}
	}
	// These come last by name, so the order of the plain table would hide them.
	gap, damaged, never := name(topics-1), name(topics-2), name(topics-3)
	s.offload(exit.Done, "--exclude "+never)
	s.appendSegments(gap, 1, 2)
	for _, log := range glob(t, s.broker, gap+"-1", "*.log")[:2] {
		must(t, os.Remove(log))
	}
	flipByte(t, glob(t, s.archive, "topics", damaged, "*", "0", "manifest.json")[0], 40)

	began := time.Now()
	r := s.run(exit.Corrupt, "status --summary --log-dir "+s.broker)
	t.Logf("%d partitions took %s:\n%s", topics*int(each), time.Since(began), r.stdout)
	r.saysNothing()
	r.prints(fmt.Sprintf("and %d more topics, 0 with a problem", topics-20)).printsRow(gap + " .* gap: 1")
	result{t, firstScreen(r.stdout), ""}.prints("NOT HEALTHY", gap+"-1 (offsets 1-1; a replica may", damaged+"-0 (", never+"-0")

	var report struct{ Partitions []tier.PartitionID }
	s.run(exit.Corrupt, "status --problems --json --log-dir "+s.broker).decode(&report)
	if len(report.Partitions) != 2+int(each) || report.Partitions[0].Topic != gap || report.Partitions[1].Topic != damaged {
		t.Errorf("--problems lists %v", report.Partitions)
	}
	s.run(exit.Partial, "status --summary --topic "+gap+" --log-dir "+s.broker).prints("gap 1-1 (not yet recorded)")
}

func TestEveryKindOfProblemFitsOnTheFirstScreen(t *testing.T) {
	s := &status.Summary{Health: status.Unhealthy, Partitions: 40000, Topics: 4000, WithProblems: 40000}
	long := status.Case{Partition: strings.Repeat("t", 249) + "-7", Detail: strings.Repeat("cause\n", 100)}
	kinds := []status.ProblemKind{status.AtRisk, status.HasGap, status.Unreadable, status.Unlisted, status.Diverged, status.NeverArchived, status.BeginsLate, status.Lagging}
	for _, kind := range kinds {
		s.Problems = append(s.Problems, status.Problem{Kind: kind, Count: 5000, Worst: []status.Case{long, long}})
	}
	if screen := firstScreen(headline(s) + problemLines(s.Problems)); strings.Count(screen, " and 4,999 more\n") != len(kinds) {
		t.Errorf("want %d kinds on:\n%s", len(kinds), screen)
	}
}

func TestStatusTakesRetentionFromTheSnapshotUnlessTheTopicIsTiered(t *testing.T) {
	s := newSiteOfOldTopics(t, "orders")
	s.produceOld("orders")
	withLag := " --log-dir " + s.broker
	s.run(exit.Done, "status --summary").prints("Lag was NOT CHECKED", "--bootstrap-server", "At risk:     not known").hides("Healthy")
	s.run(exit.Done, "status --problems").mentions("not checked: lag")
	s.run(exit.Done, "status --summary"+withLag).prints("how soon is not known", "Snapshot:    none").hides("Healthy", "Last upload: none")
	s.run(exit.Partial, "status --problems --lag-limit 1ms"+withLag).printsRow("orders 0 .* lagging")
	s.run(exit.Partial, "status --problems --summary --topics order").prints("NOTHING WAS CHECKED")
	s.run(exit.Done, "TIERLOG_TOPIC=orders status --summary").says("TIERLOG_TOPIC limits which partitions")
	s.run(exit.Usage, "status --lag-limit 0s").says("--lag-limit")

	b, err := filesystem.New(s.archive)
	must(t, err)
	archive, err := tier.Open(t.Context(), b, tier.Options{})
	must(t, err)
	defer archive.Close()
	topic, err := archive.Topic(t.Context(), "orders")
	must(t, err)
	id := topic.Histories[0].TopicID
	must(t, archive.SaveSnapshot(t.Context(), tier.Snapshot{
		Time: time.Now().Add(-72 * time.Hour), Topic: "orders", TopicID: id, Partitions: 1,
		Effective: map[string]string{"cleanup.policy": "delete", "retention.ms": "604800000", "retention.bytes": "-1"},
	}))
	s.run(exit.Done, "status --summary --topics ord.* --s3-retry 0s"+withLag).prints("NOT HEALTHY", "orders-0 (now)", "Snapshot:    3d ago", "--alter --topic orders",
		"tierlog offload --s3-retry 0s --archive "+s.archive+withLag+" --topics 'ord.*' --max-lag 0s\n")
	s.run(exit.Done, "status --json"+withLag).prints(`"health": "unhealthy"`, `"secondsToLoss": 0`)
	s.run(exit.Done, "status"+withLag).hides("at risk", "HEALTHY")

	must(t, archive.UpdateTieringPolicies(t.Context(), func(policies map[string]tier.TieringPolicy) {
		policies["orders"] = tier.TieringPolicy{TopicID: id, LocalRetentionMs: 1000, RetentionMs: "604800000"}
	}))
	s.run(exit.Done, "status --summary --problems"+withLag).prints("which retention does not delete").hides("NOT HEALTHY")
}

func TestOffloadExportsTheAgeOfTheFirstUnarchivedRecord(t *testing.T) {
	s := newSiteOfOldTopics(t, "orders")
	s.produceStamped("orders", time.Now().Add(-30*time.Minute))
	file := filepath.Join(t.TempDir(), "tierlog.prom")
	s.offload(exit.Done, "--max-lag 15m --metrics-textfile "+file)
	result{t, readFile(t, file), ""}.hides("tierlog_snapshots_current").
		printsRow(`tierlog_lag_record_age_seconds\S+ 18\d\d(\.\d+)?`).printsRow(`tierlog_lag_seconds\S+ \d\d?(\.\d+)?`)
}
